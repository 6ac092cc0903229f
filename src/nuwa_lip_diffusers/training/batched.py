"""One operation on many tensors at once, which spares a GPU a launch for each. torch keeps these names private."""

from collections.abc import Sequence

import torch
from torch import Tensor


def lerp_all(starts: list[Tensor], ends: list[Tensor], weight: float) -> Sequence[Tensor]:
    copies = torch._foreach_mul(starts, 1)  # torch 2.9 has only the in-place lerp for sharded tensors
    lerp_all_(list(copies), ends, weight)
    return copies


def lerp_all_(tensors: list[Tensor], ends: list[Tensor], weight: float) -> None:
    torch._foreach_lerp_(tensors, ends, weight)


def scale_and_add_all_(tensors: list[Tensor], scale: float, others: list[Tensor], alpha: float) -> None:
    """Each tensor becomes `scale * tensor + alpha * other`."""
    torch._foreach_mul_(tensors, scale)
    torch._foreach_add_(tensors, others, alpha=alpha)
