"""Boxes, and scaling that keeps a hole and its surroundings apart."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from PIL import Image


class Box(NamedTuple):
    """Pixel edges; `right` and `bottom` are exclusive."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def longest(self) -> int:
        return max(self.width, self.height)

    @property
    def slices(self) -> tuple[slice, slice]:
        """Rows and columns, to index an array."""
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def moved(self, x: int, y: int) -> "Box":
        return Box(self.left + x, self.top + y, self.right + x, self.bottom + y)

    def grown(self, by: int) -> "Box":
        return Box(self.left - by, self.top - by, self.right + by, self.bottom + by)

    def union(self, other: "Box") -> "Box":
        return Box(*map(min, self[:2], other[:2]), *map(max, self[2:], other[2:]))

    def within(self, other: "Box") -> "Box":
        return Box(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))

    def overlaps(self, other: "Box") -> bool:
        shared = self.within(other)
        return shared.width > 0 and shared.height > 0


def frame_of(array: np.ndarray) -> Box:
    return Box(0, 0, array.shape[1], array.shape[0])


def bounding_box(hole: np.ndarray, region: Box | None = None) -> Box | None:
    """The box around the non-zero pixels of `hole` (H, W) that lie in `region`; None if there are none."""
    region = region or frame_of(hole)
    part = hole[region.slices]
    rows = np.flatnonzero(part.max(axis=1))
    if not rows.size:
        return None
    columns = np.flatnonzero(part[rows[0] : rows[-1] + 1].max(axis=0))
    return Box(int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1).moved(region.left, region.top)


def box_around(hole: np.ndarray, margin: int) -> Box:
    """The hole's box and `margin` pixels around it, as far as the array goes; all of it if there is no hole."""
    frame = frame_of(hole)
    return (bounding_box(hole) or frame).grown(margin).within(frame)


def only_within(hole: np.ndarray, core: Box, region: Box) -> np.ndarray:
    """The part of `hole` that lies in `core`, as an array that covers the larger `region`."""
    part = np.zeros((region.height, region.width), bool)
    part[core.moved(-region.left, -region.top).slices] = hole[core.slices]
    return part


def sparse_copy(hole: np.ndarray) -> np.ndarray:
    """A copy that takes memory for the hole's rows only: the system provides zeros when they are first written."""
    box = bounding_box(hole)
    return only_within(hole, box, frame_of(hole)) if box else np.zeros(hole.shape, bool)


def _footprints(old: int, new: int) -> list[tuple[slice, np.ndarray]]:
    """For each new pixel, the old pixels under it and their weights: an area average, or linear when enlarging."""
    reach, centres = max(old / new, 1) / 2, (np.arange(new)[:, None] + 0.5) * old / new
    low, high = np.maximum(centres - reach, 0), np.minimum(centres + reach, old)
    starts, stops = np.floor(low + 1e-6).astype(int), np.ceil(high - 1e-6).astype(int)
    weights = (np.diff((starts + np.arange((stops - starts).max() + 1)).clip(low, high)) / (high - low)).astype("f4")
    spans = zip(starts.ravel().tolist(), stops.ravel().tolist(), weights, strict=True)
    return [(slice(start, stop), row[: stop - start]) for start, stop, row in spans]


def resample(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """(H, W, C) as float32 at (width, height). Pixels that `resample_hole` leaves known owe nothing to the hole."""
    for new in reversed(size):
        if new != len(pixels):
            lines = [
                weights @ pixels[span].reshape(len(weights), -1) for span, weights in _footprints(len(pixels), new)
            ]
            pixels = np.reshape(lines, (new, *pixels.shape[1:]))
        pixels = np.ascontiguousarray(pixels.swapaxes(0, 1), np.float32)
    return pixels


def resample_hole(hole: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """bool (H, W) at (width, height): true wherever `resample` would draw on a hole pixel, so no stroke is lost."""
    for new in reversed(size):
        if new != len(hole):
            hole = np.array([hole[span].any(axis=0) for span, _ in _footprints(len(hole), new)])
        hole = np.ascontiguousarray(hole.T)
    return hole


def scale_hole(hole: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """bool (H, W) at (width, height): shrunk without losing a pixel, enlarged without spreading."""
    if hole.shape[::-1] == size:
        return hole
    shrunk = resample_hole(hole, (min(size[0], hole.shape[1]), min(size[1], hole.shape[0])))
    return np.array(Image.fromarray(shrunk.view(np.uint8)).resize(size, Image.Resampling.NEAREST)).view(bool)


def grow_hole(hole: np.ndarray, radius: int) -> np.ndarray:
    """Add every pixel within `radius` of the hole. Linear in the area, in a tenth of a distance transform's memory."""
    if not radius or (box := bounding_box(hole)) is None:
        return hole
    radius = min(radius, sum(hole.shape))
    box = box.grown(radius).within(frame_of(hole))
    # First each pixel's vertical distance to the hole, then how far sideways a disc reaches at that distance.
    distance = np.where(hole[box.slices], np.int32(0), np.int32(radius + 1))
    for rows in (distance, distance[::-1]):
        for previous, row in pairwise(rows):
            np.minimum(row, previous + 1, out=row)
    half_chords = np.array([math.isqrt(radius**2 - step**2) for step in range(radius + 1)] + [-1])
    x = np.arange(box.width)
    grown = np.zeros_like(hole)
    for row, out in zip(distance, grown[box.slices], strict=True):
        reach = half_chords[row]
        out[:] = (np.maximum.accumulate(x + reach) >= x) | (np.minimum.accumulate((x - reach)[::-1])[::-1] <= x)
    return grown
