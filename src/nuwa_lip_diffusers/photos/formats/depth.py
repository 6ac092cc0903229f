"""Samples as files store them, to plain ones: white at the type's largest value, and straight alpha."""

import numpy as np

from ..pixels import from_unit, white


def widen(pixels: np.ndarray, bits: int) -> np.ndarray:
    """Stretch values of up to 16 bits over uint8 or uint16, so that white stays white."""
    dtype = np.uint8 if bits <= 8 else np.uint16
    if bits in (8, 16):
        return pixels.astype(dtype, copy=False)
    levels = np.rint(np.linspace(0, white(dtype), 1 << bits)).astype(dtype)
    return levels[pixels.view(np.uint8) if pixels.dtype == bool else pixels]


def straighten_alpha(pixels: np.ndarray) -> np.ndarray:
    """(H, W, C) whose colours are multiplied by its last channel, divided by it again in place."""
    colours, alpha = pixels[..., :-1], pixels[..., -1:]
    straight = np.divide(colours, alpha, out=np.zeros(colours.shape, np.float32), where=alpha > 0)
    colours[:] = from_unit(straight, pixels.dtype)
    return pixels
