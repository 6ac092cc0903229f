"""Making a fill meet its photo at the model's resolution, by changing the fill alone.

The decoder only approximates the pixels around a hole, so its output, cut at the mask, would show an edge. A `Seam`
carries its error at the edge smoothly across the hole. Texture hides the place where a fill's own pattern begins and
a clear sky does not, so beside a plain area the fill's background gives way to a membrane.
"""

import numpy as np
from scipy import ndimage

from .membrane import spread_planes, to_planes

FADE = (6, 30)  # beside a plain area, the fill's background fades in between these depths, in the model's pixels
PLAIN = 1 / 255  # an area is plain if, grain apart, it bends by less than about this
STRONGEST_GRAIN = 6 / 255  # more is texture
NEGLIGIBLE = 0.03  # a share of the fill that would not show
STANDS_OUT = (10 / 255, 28 / 255)  # from the membrane: less is background, and more is what was asked for


class Seam:
    """What a fill must meet: `photo` (H, W, C) in [0, 1] around `hole` (H, W). Most of the work needs no fill."""

    def __init__(self, photo: np.ndarray, hole: np.ndarray) -> None:
        self.photo, self.hole = to_planes(photo), hole
        self.has_edge = hole.any() and not hole.all()
        if not self.has_edge:
            return
        self.membrane = spread_planes(self.photo, hole)
        roughness = _roughness(self.membrane, hole)
        depth = ndimage.distance_transform_edt(hole).astype(np.float32)
        near_plain = (1 - _ramp(depth, *FADE)) * _plainness(spread_planes(roughness[None], hole)[0])
        # A hole with nothing but plain around it is plain throughout.
        holes, count = ndimage.label(ndimage.maximum_filter(hole, 3))
        roughest = ndimage.maximum(roughness * ~hole, holes, np.arange(count + 1)).astype(np.float32)
        self.faded = np.maximum(near_plain, _plainness(roughest / 2)[holes])

    @property
    def hides_any_background(self) -> bool:
        return bool(self.has_edge and self.faded[self.hole].min() > 1 - NEGLIGIBLE)

    def blend(self, fill: np.ndarray, keep_subject: bool) -> np.ndarray:
        """`fill` (H, W, C) in [0, 1], made to continue the photo. With `keep_subject`, what stands out never fades."""
        if not self.has_edge:
            return fill
        fill = to_planes(fill)
        relief = fill + spread_planes(self.photo - fill, self.hole) - self.membrane
        faded = self.faded * (1 - _subject(relief)) if keep_subject else self.faded
        return (self.membrane + (1 - faded) * relief).transpose(1, 2, 0)


def _roughness(membrane: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """(H, W): how much the known pixels nearby bend. Grain and even slopes do not count."""
    fine, coarse = (ndimage.uniform_filter(membrane, width, axes=(1, 2), mode="nearest") for width in (3, 9))
    known = (~hole).astype(np.float32)
    sizes = np.stack([np.abs(change).max(axis=0) * known for change in (fine - coarse, membrane - fine)])
    bends, grain = ndimage.uniform_filter(sizes, 7, axes=(1, 2)) / np.maximum(ndimage.uniform_filter(known, 7), 1e-3)
    return np.maximum(bends - np.minimum(grain, STRONGEST_GRAIN) / 3, 0)  # a third of any noise is left in `fine`


def _plainness(roughness: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.square(np.square(roughness / PLAIN)))


def _subject(relief: np.ndarray) -> np.ndarray:
    """(H, W) in [0, 1]: where `relief` (C, H, W) stands out, with what that encloses and a soft rim."""
    height = ndimage.uniform_filter(np.abs(relief).max(axis=0), 3)
    found = _ramp(height, *STANDS_OUT)
    found[ndimage.binary_fill_holes(found > 0.5)] = 1
    return ndimage.uniform_filter(ndimage.maximum_filter(found, 3), 3)


def _ramp(values: np.ndarray, start: float, end: float) -> np.ndarray:
    progress = ((values - start) / (end - start)).clip(0, 1)
    return progress**2 * (3 - 2 * progress)
