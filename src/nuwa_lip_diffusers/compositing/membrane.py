"""The smoothest way across a hole: a membrane stretched from the pixels around it."""

import numpy as np

RELAXATIONS = 12  # smoothing passes on each level of the pyramid


def spread(values: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Replace `values` (H, W, C) in `hole` (H, W) by a membrane stretched from the pixels around it; 0 if none."""
    return spread_planes(to_planes(values), hole).transpose(1, 2, 0)


def to_planes(values: np.ndarray) -> np.ndarray:
    """(H, W, C) to float32 (C, H, W): numpy is slow along a short last axis."""
    return np.ascontiguousarray(values.transpose(2, 0, 1), np.float32)


def spread_planes(planes: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """`spread` for `planes` (..., H, W), to which `hole` broadcasts."""
    fixed = planes * ~hole
    if (hole.all((-2, -1)) | ~hole.any((-2, -1))).all():
        return fixed
    counts = _block_sums((~hole).astype(np.float32))
    coarse = spread_planes(_block_sums(fixed) / np.maximum(counts, 1), counts == 0)
    guess = coarse.repeat(2, axis=-1).repeat(2, axis=-2)[..., : hole.shape[-2], : hole.shape[-1]]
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
    padded, bordered, share = np.zeros((3, *guess.shape[:-2], hole.shape[-2] + 2, hole.shape[-1] + 2), np.float32)
    padded[..., 1:-1, 1:-1], bordered[..., 1:-1, 1:-1], share[..., 1:-1, 1:-1] = guess, fixed, hole / np.float32(5)
    flat, row = padded.ravel(), padded.shape[-1]
    total = np.empty_like(flat[row:-row])
    for _ in range(RELAXATIONS):
        padded[..., 0, :], padded[..., -1, :] = padded[..., 1, :], padded[..., -2, :]
        padded[..., 0], padded[..., -1] = padded[..., 1], padded[..., -2]
        np.add(flat[: -2 * row], flat[2 * row :], out=total)
        for shift in (-1, 0, 1):
            total += flat[row + shift : shift - row]
        total *= share.ravel()[row:-row]
        np.add(total, bordered.ravel()[row:-row], out=flat[row:-row])
    return padded[..., 1:-1, 1:-1]
