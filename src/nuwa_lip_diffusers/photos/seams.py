"""Making a fill meet its photo, by changing the fill alone.

The decoder only approximates the pixels around a hole, so its output, cut at the mask, would show an edge. `blend`
carries its error at the edge smoothly across the hole, at the model's resolution. `EdgeBand` removes what is
left at the photo's resolution, in a narrow band, so that its cost follows the hole's outline and not its area.
"""

import numpy as np
from scipy import ndimage

RELAXATIONS = 12  # smoothing passes on each level of the pyramid
FADE = 24  # beside a smooth area, the fill fades in over this many of the model's pixels
SMOOTH = 2 / 255  # an area is smooth if its slope changes by less than about this from pixel to pixel


def blend(fill: np.ndarray, photo: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """`fill`, made to continue `photo` in `hole` (H, W). Both are (H, W, C) in [0, 1]."""
    if hole.all() or not hole.any():
        return fill
    clear = ~ndimage.maximum_filter(hole, 3)
    bends = np.abs(ndimage.laplace(photo, axes=(0, 1))).mean(axis=2) / 2
    roughness = ndimage.uniform_filter(bends * clear, 7) / np.maximum(ndimage.uniform_filter(clear * 1.0, 7), 1e-3)
    stacked = np.dstack([photo - fill, photo, roughness]).astype(np.float32)
    error, plain, rough = np.split(spread(stacked, hole), [photo.shape[2], -1], axis=2)
    # Texture hides the place where a fill's own pattern begins; a clear sky does not.
    depth = ndimage.distance_transform_edt(hole)[..., None]
    progress = np.minimum(depth / min(FADE, depth.max()), 1)
    hidden = (1 - progress**2 * (3 - 2 * progress)) / (1 + (rough / SMOOTH) ** 4)
    return (hidden * plain + (1 - hidden) * (fill + error)).astype(np.float32)


def spread(values: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Replace `values` (H, W, C) in `hole` (H, W) by a membrane stretched from the pixels around it; 0 if none."""
    known = ~hole[..., None]
    if hole.all() or not hole.any():
        return values * known
    height, width = hole.shape
    even = ((0, height % 2), (0, width % 2), (0, 0))
    sums, counts = (
        sum(padded[y::2, x::2] for y in (0, 1) for x in (0, 1))
        for padded in (np.pad(values * known, even), np.pad(known.astype(np.float32), even))
    )
    coarse = spread(sums / np.maximum(counts, 1), counts[..., 0] == 0)  # type: ignore[index]
    result = np.where(known, values, coarse.repeat(2, axis=0).repeat(2, axis=1)[:height, :width])
    for _ in range(RELAXATIONS):
        padded = np.pad(result, ((1, 1), (1, 1), (0, 0)), mode="edge")
        around = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
        result = np.where(known, values, (around + result) / 5)
    return result


class EdgeBand:
    """The pixels of `target` (H, W) within `width` of a `known` (H, W) one, in layers from the edge inwards."""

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
        """Adjust one channel of the fill (H, W), in place and in the photo's units, to continue `photo` (H, W)."""
        outside = photo[self.outside].astype(np.float32)
        # The fill keeps its own slope across the edge, but no steeper than the photo's just outside it.
        slope = np.abs(outside - photo[self.beyond])
        error = outside + (fill[self.inside] - fill[self.outside]).clip(-slope, slope) - fill[self.inside]
        for depth, (pixels, sources, receivers, counts) in enumerate(self.layers):
            error = np.bincount(receivers, error[sources]) / counts
            fill[pixels] += error * (1 - depth / self.width) ** 2
