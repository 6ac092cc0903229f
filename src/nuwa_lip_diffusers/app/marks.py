"""What is marked for filling, at the photo's full size, and the brush that marks it."""

import zlib
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ..photos.geometry import Box, frame_of
from .pictures import new_id


class Marks:
    """A hole that cannot change, compressed so that a history can hold hundreds."""

    def __init__(self, hole: np.ndarray) -> None:
        self.id, self.is_empty = new_id(), not hole.any()
        self._shape, self._packed = hole.shape, zlib.compress(np.packbits(hole).data, level=1)

    def read(self) -> np.ndarray:
        """A new bool (H, W)."""
        bits = np.frombuffer(zlib.decompress(self._packed), np.uint8)
        return np.unpackbits(bits, count=self._shape[0] * self._shape[1]).view(bool).reshape(self._shape)


def paint(hole: np.ndarray, points: Sequence[tuple[int, int]], width: float, value: bool) -> None:
    """Set every pixel of `hole`, bool (H, W), that is within half of `width` of the line through `points`, (x, y)."""
    path, radius = np.array([points[0], *points]), width / 2
    box = Box(*path.min(axis=0), *path.max(axis=0) + 1).grown(int(radius)).within(frame_of(hole))
    if not box.overlaps(frame_of(hole)):
        return
    path -= (box.left, box.top)
    # 1 where a segment's run of pixels starts in a row and -1 after its end, so that a running sum counts the cover.
    edges = np.zeros((box.height, box.width + 1), np.int16)
    for start, end in pairwise(path):
        top, bottom = sorted((start[1], end[1]))
        rows = np.arange(max(top - int(radius), 0), min(bottom + int(radius) + 1, box.height))
        mirror = (-1, 1)
        first, last = -_last_column(start * mirror, end * mirror, radius, rows), _last_column(start, end, radius, rows)
        edges[rows, first.clip(0, box.width)] += 1
        edges[rows, (last + 1).clip(0, box.width)] -= 1
    hole[box.slices][edges.cumsum(axis=1, dtype=np.int16)[:, :-1] > 0] = value


def _last_column(start: np.ndarray, end: np.ndarray, radius: float, rows: np.ndarray) -> np.ndarray:
    """In each of `rows`, the rightmost pixel that a disc covers as it moves from `start` to `end`."""
    dx, dy = end - start
    if dy == 0:
        share = np.full(len(rows), float(dx > 0))
    else:  # The disc reaches furthest into a row when the point of its rim that is square to the path lies in that row.
        share = ((rows - start[1] + radius * dx * np.sign(dy) / np.hypot(dx, dy)) / dy).clip(0, 1)
    half_chord = np.sqrt(np.maximum(radius**2 - (rows - start[1] - share * dy) ** 2, 0))
    return np.floor(start[0] + share * dx + half_chord + 1e-9).astype(int)
