"""Making a subject smaller in its frame, which photos taken of it seldom show and users often ask for."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..photos.geometry import box_around

SCALES = (0.5, 0.75)


def zoom_out(rng: np.random.Generator, subject: np.ndarray) -> np.ndarray:
    """The old rows, and the old columns, that make up a larger frame around a whole `subject` (S, S): (2, over S).

    Beyond the old frame, the strip of background between the subject and that edge is mirrored again and again.
    """
    side, box, scale = len(subject), box_around(subject, 0), rng.uniform(*SCALES)
    sources = []
    for start, stop in (box.top, box.bottom), (box.left, box.right):
        spare = round(side / scale) - side
        before = int(rng.integers(spare + 1))
        first = np.pad(np.arange(start), (before, 0), "symmetric")
        last = np.pad(np.arange(stop, side), (0, spare - before), "symmetric")
        sources.append(np.concatenate([first, np.arange(start, stop), last]))
    return np.stack(sources)


def rearranged(grid: Tensor, sources: np.ndarray, side: int) -> Tensor:
    """`grid` (N, N, channels), which covers a frame of `side` pixels, zoomed out to the same N, as float32."""
    rows, columns = torch.from_numpy(sources * len(grid) // side).to(grid.device)
    return resized(grid[rows][:, columns][None], len(grid))[0]


def resized(grids: Tensor, length: int) -> Tensor:
    """(B, N, N, channels) to float32 (B, length, length, channels)."""
    return F.interpolate(grids.movedim(-1, 1).float(), length, mode="bilinear", antialias=True).movedim(1, -1)
