"""Outlines, which are logits on a small square grid that covers the whole photo, and the masks that they stand for."""

import math

import numpy as np
from PIL import Image
from scipy import ndimage

from ..photos.geometry import Box, bounding_box, frame_of, grow_hole
from .segmenter import Point

SPECK_SHARE = 0.02  # of the largest piece: smaller islands are dropped, and smaller gaps closed
NEAR_CELLS = 2
FINE_SIDE = 1024  # a margin is drawn at this size: finer than the outline is known, and quick on any photo
MARGIN_CELLS = 1.0  # for the model's own doubt
MARGIN_SHARE = 0.03  # of the object's size, for fur, blur and glow


def covers(outline: np.ndarray, point: Point, size: tuple[int, int]) -> bool:
    column, row = (np.divide(point, size) * len(outline)).astype(int)
    return bool(outline[row, column] > 0)


def touch(first: np.ndarray, second: np.ndarray) -> bool:
    return bool((ndimage.binary_dilation(first > 0, iterations=NEAR_CELLS) & (second > 0)).any())


def without_specks(outline: np.ndarray) -> np.ndarray:
    smallest = SPECK_SHARE * _piece_areas(outline > 0)[outline > 0].max(initial=0)
    for sign in (-1, 1):  # gaps, then islands
        side = sign * outline > 0
        outline = np.where(side & (_piece_areas(side) < smallest), -outline, outline)
    return outline


def _piece_areas(cells: np.ndarray) -> np.ndarray:
    """For each true cell, the area of the connected piece that it lies in."""
    pieces, _ = ndimage.label(cells, np.ones((3, 3)))
    return np.bincount(pieces.ravel())[pieces]


def to_mask(outlines: list[np.ndarray], size: tuple[int, int], grow: bool) -> np.ndarray:
    """bool (H, W) at `size`, true on every object. `grow` adds to each a margin that suits its size."""
    if not grow:
        return _enlarge(np.maximum.reduce(outlines), size)
    scale = min(1, FINE_SIDE / max(size))
    fine_size = math.ceil(size[0] * scale), math.ceil(size[1] * scale)
    grown = np.zeros(fine_size[::-1], bool)
    for outline in outlines:
        mask = _enlarge(outline, fine_size)
        margin = MARGIN_CELLS * max(fine_size) / len(outline) + MARGIN_SHARE * math.sqrt(np.count_nonzero(mask))
        grown |= grow_hole(mask, math.ceil(margin))
    return _enlarge(grown * np.uint8(255), size, above=127)  # bytes are quicker than floats


def _enlarge(levels: np.ndarray, size: tuple[int, int], above: int = 0) -> np.ndarray:
    """bool at `size`: where `levels` (h, w), once interpolated, are `above`. Only that part is computed."""
    mask = np.zeros(size[::-1], bool)
    if (cells := bounding_box(levels > above)) is not None:
        scale = np.divide(size * 2, levels.shape[::-1] * 2)
        box = Box(*np.multiply(cells.grown(1), scale).astype(int).tolist()).grown(1).within(frame_of(mask))
        source = tuple(np.minimum(box / scale, levels.shape[::-1] * 2))
        part = Image.fromarray(levels).resize((box.width, box.height), Image.Resampling.BILINEAR, source)
        np.greater(np.asarray(part), above, out=mask[box.slices])
    return mask
