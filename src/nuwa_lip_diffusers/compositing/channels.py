"""The model paints opaque RGB. This is how its fill becomes grey, inks or alpha. Values are in [0, 1]."""

import numpy as np
from scipy import ndimage

from ..photos.pixels import LUMA, rgb_to_cmyk, white
from .membrane import spread

FAINTEST = 1 / 32  # below this alpha nobody sees a pixel's colour, and editors leave anything there
NEUTRAL = 2.5 / 255  # channels that differ by less are grey, up to a JPEG's rounding
CUT_OUT_STEEPNESS = 8


def is_hidden(pixels: np.ndarray, mode: str) -> np.ndarray:
    """Where `pixels` (..., C) are transparent."""
    if not mode.endswith("A"):
        return np.zeros(pixels.shape[:-1], bool)
    return pixels[..., -1] < FAINTEST * white(pixels.dtype)


def is_neutral(colours: np.ndarray) -> bool:
    """Whether none of `colours` (count, C) has a hue."""
    planes = np.ascontiguousarray(colours.T)  # numpy is slow along a short last axis
    return bool(planes.size and np.ptp(planes, axis=0).max() < NEUTRAL)


def is_black_and_white(colours: np.ndarray) -> bool:
    """Neutral, and with the many tones of a photo: a blank page or a plain backdrop can take any colour."""
    if not is_neutral(colours):
        return False
    tones = np.histogram(colours[:, 0], 16, (0, 1))[0]
    return bool(np.count_nonzero(tones > len(colours) / 100) > 3)


def match_colours(rgb: np.ndarray, colours: np.ndarray, hole: np.ndarray, grey: bool) -> np.ndarray:
    """`rgb` (h, w, 3) in the channels of the photo's `colours`. CMYK takes its share of black from around `hole`."""
    if grey or colours.shape[2] == 1:
        rgb = (rgb @ LUMA[:, None]).repeat(min(colours.shape[2], 3), axis=2)
    return rgb_to_cmyk(rgb, spread(colours[..., 3:], hole)) if colours.shape[2] == 4 else rgb


def continue_alpha(alpha: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """`alpha` (h, w) carried across `hole` from around it; opaque if nothing is around it."""
    if hole.all():
        return np.ones_like(alpha)
    across = spread(alpha[..., None], hole)[..., 0]
    around = alpha[ndimage.maximum_filter(hole, 3) & ~hole]
    if np.count_nonzero(np.abs(around - 0.5) < 0.5 - FAINTEST) > 0.2 * len(around):
        return across
    return ((across - 0.5) * CUT_OUT_STEEPNESS + 0.5).clip(0, 1)  # a cut-out keeps a crisp outline
