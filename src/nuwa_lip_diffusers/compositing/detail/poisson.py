"""A picture from its slopes: one that has them as nearly as it can, meets the photo, and follows a guide."""

import torch
from torch import Tensor
from torch.nn import functional as F

REACH = 10  # pixels: what is larger keeps the guide's colours
ITERATIONS = 40


def slopes_of(image: Tensor) -> Tensor:
    """(2 C, H, W): the step to the pixel below, then to the one on the right; 0 at the far edges."""
    return torch.cat([F.pad(image.diff(dim=1), (0, 0, 0, 1)), F.pad(image.diff(dim=2), (0, 1))])


def integrate(slopes: Tensor, guide: Tensor, hole: Tensor) -> Tensor:
    """The screened Poisson equation, by conjugate gradients on the hole's pixels alone. Elsewhere it is `guide`."""
    down, right = (slopes - slopes_of(guide)).chunk(2)
    down[:, -1], right[..., -1] = 0, 0
    residual = (F.pad(down, (0, 0, 1, -1)) - down + F.pad(right, (1, -1)) - right)[:, hole].T  # (pixels, C)

    # A known neighbour is the last row, which stays 0. One beyond the edge is the pixel itself.
    count = len(residual)
    numbers = torch.where(hole, hole.flatten().cumsum(0).view_as(hole) - 1, count)
    rows, columns = hole.nonzero().T
    height, width = hole.shape
    neighbours = torch.cat(
        [numbers[(rows + step).clamp(0, height - 1), columns] for step in (-1, 1)]
        + [numbers[rows, (columns + step).clamp(0, width - 1)] for step in (-1, 1)]
    )

    change, direction, size = torch.zeros_like(residual), residual.clone(), residual.square().sum()
    for _ in range(ITERATIONS):
        around = F.pad(direction, (0, 0, 0, 1)).index_select(0, neighbours).view(4, count, -1).sum(0)
        applied = (4 + REACH**-2) * direction - around
        step = size / (direction * applied).sum().clamp(min=1e-30)
        change += step * direction
        residual = residual - step * applied
        size, previous = residual.square().sum(), size
        direction = residual + size / previous.clamp(min=1e-30) * direction
    picture = guide.clone()
    picture[:, hole] += change.T
    return picture
