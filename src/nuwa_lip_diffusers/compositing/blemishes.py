"""Finding the specks and thin lines of a mask, and cutting them into pieces of a few sizes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..photos.geometry import Box, bounding_box

CELL = 4  # pixels; thickness is judged on a map of such cells, where holes that nearly touch are one


@dataclass(frozen=True)
class Pieces:
    """Each piece is at most `size` pixels long, and is the hole's part in the cells that bear its number."""

    size: int
    centres: np.ndarray  # (count, 2): row and column in the photo
    numbers: np.ndarray  # a map of cells over `bounds`, with -1 where there is no piece
    bounds: Box

    def at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The number of the piece at each of these pixels, or -1."""
        down, across = (rows - self.bounds.top) // CELL, (columns - self.bounds.left) // CELL
        return self.numbers[down.clip(0, len(self.numbers) - 1), across.clip(0, self.numbers.shape[1] - 1)]


def find_pieces(hole: np.ndarray, sizes: Iterable[int]) -> Iterator[Pieces]:
    """For each of the rising `sizes`, the other parts of `hole` (H, W) that are at most about as thick.

    A wire that leaves a large hole is found too, from a little way off.
    """
    if (box := bounding_box(hole)) is None:
        return
    bounds, cells = box.grown(2 * CELL), _cells(hole[box.slices])
    closed = ndimage.minimum_filter(ndimage.maximum_filter(cells, 3), 3)
    depth = ndimage.distance_transform_edt(closed).round()
    for size in sizes:
        deepest = size // CELL // 2
        thin = cells & ~ndimage.maximum_filter(depth > deepest, 6 * deepest + 1) if depth.max() > deepest else cells
        if thin.any():
            yield _cut(thin, size, bounds)
            cells = cells & ~thin


def _cells(hole: np.ndarray) -> np.ndarray:
    """The cells that hold any of `hole`, with two empty ones all around."""
    for _ in "yx":
        cells = np.zeros((-(-len(hole) // CELL) + 4, hole.shape[1]), bool)
        for line in range(CELL):
            lines = hole[line::CELL]
            cells[2 : 2 + len(lines)] |= lines
        hole = np.ascontiguousarray(cells.T)
    return hole


def _cut(cells: np.ndarray, size: int, bounds: Box) -> Pieces:
    """Each connected part is cut on a grid from its own corner, so that a speck stays whole."""
    labels = ndimage.label(cells, np.ones((3, 3)))[0]
    places = np.argwhere(cells)
    parts = labels[cells] - 1
    squares = (places - _extremes(places, parts)[0][parts]) // (size // CELL)
    keys = np.ravel_multi_index((parts, *squares.T), (parts.max() + 1, *cells.shape))
    pieces = np.unique(keys, return_inverse=True)[1]
    numbers = np.full(cells.shape, -1, np.int32)
    numbers[cells] = pieces
    first, last = _extremes(places, pieces)
    return Pieces(size, (first + last + 1) * CELL // 2 + (bounds.top, bounds.left), numbers, bounds)


def _extremes(places: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest of `places` (count, 2) in each of the groups 0, 1, ..."""
    order = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    return np.minimum.reduceat(places[order], starts), np.maximum.reduceat(places[order], starts)
