"""Depth and colour of pixel arrays: (H, W, C) in uint8, uint16, or float32 with white at 1."""

import numpy as np
from numpy.typing import DTypeLike

MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}  # by channel count; CMYK is known only from a file or a PIL image
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def white(dtype: DTypeLike) -> int:
    return np.iinfo(np.dtype(dtype).name).max if np.dtype(dtype).kind == "u" else 1


def to_unit(pixels: np.ndarray) -> np.ndarray:
    """A float32 copy with white at 1."""
    return np.divide(pixels, white(pixels.dtype), dtype=np.float32)


def from_unit(values: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Clip to [0, 1] and round to the depth of `dtype`."""
    values = values.clip(0, 1)
    if white(dtype) > 1:
        values *= white(dtype)
        np.rint(values, out=values)
    return values.astype(dtype, copy=False)


def to_depth(pixels: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    return pixels if pixels.dtype == dtype else from_unit(to_unit(pixels), dtype)


def colour_channels(pixels: np.ndarray, mode: str) -> np.ndarray:
    """A view without alpha."""
    return pixels[..., : len(mode.removesuffix("A"))]


def colours_to_rgb(colours: np.ndarray) -> np.ndarray:
    """Grey, RGB or CMYK, (H, W, 1 | 3 | 4) in [0, 1], as (H, W, 3)."""
    if colours.shape[2] == 4:
        return (1 - colours[..., :3]) * (1 - colours[..., 3:])
    return colours.repeat(3, axis=2) if colours.shape[2] == 1 else colours


def rgb_to_cmyk(rgb: np.ndarray, black: np.ndarray) -> np.ndarray:
    """The inks for `rgb`, with as much of `black` (H, W, 1) as each colour can take. All in [0, 1]."""
    black = np.minimum(black, 1 - rgb.max(axis=2, keepdims=True))
    return np.concatenate([1 - rgb / np.maximum(1 - black, 1e-6), black], axis=2)
