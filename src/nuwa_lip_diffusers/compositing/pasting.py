"""From a fill at the model's size to the photo's pixels, in three stages: `enlarge`, `EdgeBand.correct`, `write`.

They take one channel at a time, since a large hole in floats outweighs the photo.
"""

from collections.abc import Iterable

import numpy as np
from PIL import Image

from ..photos.geometry import Box
from ..photos.pixels import from_unit, to_unit


def enlarge(fill: np.ndarray, shows: Box, region: Box) -> np.ndarray:
    """The photo's `region` from a channel `fill` (h, w) that `shows` a box of it. Past that box, its edge repeats."""
    shown = region.within(shows)
    height, width = fill.shape
    x, y = width / shows.width, height / shows.height
    left, top, right, bottom = shown.moved(-shows.left, -shows.top)
    source = (left * x, top * y, min(right * x, width), min(bottom * y, height))
    large = Image.fromarray(fill).resize((shown.width, shown.height), Image.Resampling.BICUBIC, source)
    padding = (
        (shown.top - region.top, region.bottom - shown.bottom),
        (shown.left - region.left, region.right - shown.right),
    )
    return np.pad(np.asarray(large), padding, mode="edge")


def write(fill: np.ndarray, photo: np.ndarray, where: np.ndarray | bool) -> None:
    """Round `fill`, with white at 1, into `photo` at its own depth."""
    np.copyto(photo, from_unit(fill, photo.dtype), where=where)


def write_matched(
    planes: Iterable[np.ndarray], photo: np.ndarray, target: np.ndarray, known: np.ndarray, width: int
) -> None:
    """Write a plane into each colour channel of `photo` (H, W, C), matched to the `known` pixels within `width`."""
    band = EdgeBand(target, known, width)
    for channel, plane in enumerate(planes):
        band.correct(plane, photo[..., channel])
        write(plane, photo[..., channel], target)


class EdgeBand:
    """The pixels of `target` (H, W) within `width` of a `known` (H, W) one, in layers from the edge inwards.

    Its cost follows the hole's outline, not its area.
    """

    def __init__(self, target: np.ndarray, known: np.ndarray, width: int) -> None:
        # Flat indices, with a border of two pixels so that they can step in any direction.
        self.stride = target.shape[1] + 4
        free, is_known = np.pad(target, 2).ravel(), np.pad(known, 2).ravel()
        sides = np.array([1, -1, self.stride, -self.stride])
        crossings = [np.flatnonzero(free & np.roll(is_known, -step)) for step in sides]
        inside, step = np.concatenate(crossings), sides.repeat([len(found) for found in crossings])
        beyond = np.where(is_known[inside + 2 * step], inside + 2 * step, inside + step)
        self.inside, self.outside, self.beyond = map(self._coordinates, (inside, inside + step, beyond))

        # Each layer lists its pixels and its links: which entry of the layer before feeds which of its pixels.
        self.layers: list[tuple[tuple[np.ndarray, np.ndarray], np.ndarray, np.ndarray, np.ndarray]] = []
        neighbours = np.concatenate([sides, sides[:2] + self.stride, sides[:2] - self.stride])
        reached, sources = inside, np.arange(len(inside))
        while reached.size and len(self.layers) < width:
            layer, receivers, counts = np.unique(reached, return_inverse=True, return_counts=True)
            self.layers.append((self._coordinates(layer), sources, receivers, counts))
            free[layer] = False
            sources, direction = np.nonzero(free[layer[:, None] + neighbours])
            reached = layer[sources] + neighbours[direction]
        self.width = width

    def _coordinates(self, flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, columns = np.divmod(flat, self.stride)
        return rows - 2, columns - 2

    def correct(self, fill: np.ndarray, photo: np.ndarray) -> None:
        """Adjust one channel of the fill (H, W) with white at 1, in place, to continue `photo` (H, W)."""
        outside = to_unit(photo[self.outside])
        # The fill keeps its own slope across the edge, but no steeper than the photo's just outside it.
        slope = np.abs(outside - to_unit(photo[self.beyond]))
        error = outside + (fill[self.inside] - fill[self.outside]).clip(-slope, slope) - fill[self.inside]
        for depth, (pixels, sources, receivers, counts) in enumerate(self.layers):
            error = np.bincount(receivers, error[sources]) / counts
            fill[pixels] += error * (1 - depth / self.width) ** 2
