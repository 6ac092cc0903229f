"""The objects that a data set itself outlines in a photo."""

import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..photos import Photo, read_mask


@dataclass(frozen=True, slots=True)
class Outline:
    """Polygons of x, y pairs, measured from the top left corner of a photo of `photo_size`."""

    label: str
    photo_size: tuple[float, float]
    polygons: tuple[bytes, ...] = field(repr=False)  # from `pack_polygon`

    def mask(self, shape: tuple[int, int]) -> np.ndarray:
        """bool (H, W) for the upright photo scaled to `shape`: the pixels whose centres lie in the object."""
        scale = np.divide(shape[::-1], self.photo_size)
        mask = np.zeros(shape, bool)
        for polygon in self.polygons:
            mask |= _inside(np.frombuffer(polygon, np.float32).reshape(-1, 2) * scale, shape)
        return mask


@dataclass(frozen=True, slots=True)
class MaskFile:
    """An object painted white on black. Nothing names it, so its label is empty."""

    path: Path
    label: str = ""

    def mask(self, shape: tuple[int, int]) -> np.ndarray:
        """bool (H, W) for the upright photo scaled to `shape`; a ValueError if the file is no mask for it."""
        try:
            return read_mask(self.path, Photo(np.zeros((*shape, 1), np.uint8), "L"))
        except (OSError, ValueError) as error:
            raise ValueError(f"{self.path}: {error}") from error


Region = Outline | MaskFile


def pack_polygon(coordinates: Sequence[float]) -> bytes:
    """An eighth of the list's memory. COCO has some 50 million coordinates."""
    if len(coordinates) % 2 or not math.isfinite(sum(coordinates)):
        raise ValueError(f"a polygon must be pairs of finite numbers, not {coordinates}")
    return array("f", coordinates).tobytes()


def _inside(corners: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """By the even-odd rule, as COCO's own tools draw. Pillow would add the pixels under the outline."""
    height, width = shape
    (x, y), (next_x, next_y) = corners.T, np.roll(corners, -1, axis=0).T
    centres = np.arange(height)[:, None] + 0.5
    rows, edges = np.nonzero((y <= centres) != (next_y <= centres))
    crossings = x[edges] + (rows + 0.5 - y[edges]) * (next_x - x)[edges] / (next_y - y)[edges]
    flips = np.zeros((height, width + 1), bool)
    np.logical_xor.at(flips, (rows, np.ceil(crossings - 0.5).clip(0, width).astype(int)), True)
    return np.logical_xor.accumulate(flips[:, :width], axis=1)
