"""Making a fill meet its photo, by changing the fill alone.

The decoder only approximates the pixels around a hole, so its output, cut at the mask, would show an edge. A `Seam`
carries its error at the edge smoothly across the hole, at the model's resolution. `EdgeBand` removes what is
left at the photo's resolution, in a narrow band, so that its cost follows the hole's outline and not its area.
"""

import numpy as np
from scipy import ndimage

RELAXATIONS = 12  # smoothing passes on each level of the pyramid
FADE = 24  # beside a smooth area, the fill fades in over this many of the model's pixels
SMOOTH = 2 / 255  # an area is smooth if its slope changes by less than about this from pixel to pixel


class Seam:
    """What a fill must meet: `photo` (H, W, C) in [0, 1] around `hole` (H, W). Most of the work needs no fill."""

    def __init__(self, photo: np.ndarray, hole: np.ndarray) -> None:
        self.photo, self.hole = _planes(photo), hole
        self.has_edge = hole.any() and not hole.all()
        if not self.has_edge:
            return
        clear = (~ndimage.maximum_filter(hole, 3)).astype(np.float32)
        bends = np.abs(ndimage.laplace(self.photo, axes=(1, 2))).mean(axis=0) / 2
        roughness = ndimage.uniform_filter(bends * clear, 7) / np.maximum(ndimage.uniform_filter(clear, 7), 1e-3)
        plain, rough = np.split(_spread_planes(np.concatenate([self.photo, roughness[None]]), hole), [-1])
        # Texture hides the place where a fill's own pattern begins; a clear sky does not.
        depth = ndimage.distance_transform_edt(hole).astype(np.float32)
        progress = np.minimum(depth / min(FADE, depth.max()), 1)
        hidden = (1 - progress**2 * (3 - 2 * progress)) / (1 + np.square(np.square(rough / SMOOTH)))
        self.backdrop, self.shown = hidden * plain, 1 - hidden

    def blend(self, fill: np.ndarray) -> np.ndarray:
        """`fill` (H, W, C) in [0, 1], made to continue the photo."""
        if not self.has_edge:
            return fill
        fill = _planes(fill)
        error = _spread_planes(self.photo - fill, self.hole)
        return (self.backdrop + self.shown * (fill + error)).transpose(1, 2, 0)


def spread(values: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Replace `values` (H, W, C) in `hole` (H, W) by a membrane stretched from the pixels around it; 0 if none."""
    return _spread_planes(_planes(values), hole).transpose(1, 2, 0)


def _planes(values: np.ndarray) -> np.ndarray:
    """(H, W, C) to float32 (C, H, W): numpy is slow along a short last axis."""
    return np.ascontiguousarray(values.transpose(2, 0, 1), np.float32)


def _spread_planes(planes: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """`spread` for `planes` (C, H, W)."""
    fixed = planes * ~hole
    if hole.all() or not hole.any():
        return fixed
    counts = _block_sums((~hole).astype(np.float32))
    coarse = _spread_planes(_block_sums(fixed) / np.maximum(counts, 1), counts == 0)
    guess = coarse.repeat(2, axis=1).repeat(2, axis=2)[:, : hole.shape[0], : hole.shape[1]]
    return _relax(fixed + guess * hole, fixed, hole)


def _block_sums(planes: np.ndarray) -> np.ndarray:
    """Sums over 2 x 2 pixels of (..., H, W)."""
    *others, height, width = planes.shape
    rows, sums = planes[..., ::2, :].copy(), np.zeros((*others, -(-height // 2), -(-width // 2)), np.float32)
    rows[..., : height // 2, :] += planes[..., 1::2, :]
    sums[..., : width // 2] = rows[..., 1::2]
    return sums + rows[..., ::2]


def _relax(guess: np.ndarray, fixed: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Average each hole pixel with its four neighbours, repeatedly. Flat slices make each step one quick sweep."""
    padded, bordered, share = np.zeros((3, len(guess), hole.shape[0] + 2, hole.shape[1] + 2), np.float32)
    padded[:, 1:-1, 1:-1], bordered[:, 1:-1, 1:-1], share[:, 1:-1, 1:-1] = guess, fixed, hole / np.float32(5)
    flat, row = padded.ravel(), padded.shape[2]
    total = np.empty_like(flat[row:-row])
    for _ in range(RELAXATIONS):
        padded[:, 0], padded[:, -1] = padded[:, 1], padded[:, -2]
        padded[..., 0], padded[..., -1] = padded[..., 1], padded[..., -2]
        np.add(flat[: -2 * row], flat[2 * row :], out=total)
        for shift in (-1, 0, 1):
            total += flat[row + shift : shift - row]
        total *= share.ravel()[row:-row]
        np.add(total, bordered.ravel()[row:-row], out=flat[row:-row])
    return padded[:, 1:-1, 1:-1]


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
