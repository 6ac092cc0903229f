"""Where a pass stands. Kernels read that from the device, so one graph serves every position."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor


class Span(NamedTuple):
    """`width` consecutive slots of each decoder row, from its sample's cursor."""

    cursor: Tensor  # (samples, 1) int64
    texts: int  # decoder rows for each sample
    width: int
    side: int  # of the grid


@triton.jit
def first_slot(cursor: tl.tensor, sample: tl.tensor, width: tl.tensor, SIDE: tl.constexpr) -> tl.tensor:
    return tl.minimum(tl.load(cursor + sample).to(tl.int32), SIDE * SIDE - width)


@triton.jit
def ring_position(slot: tl.tensor, CAPACITY: tl.constexpr) -> tl.tensor:
    """As `Ring.place` chooses it."""
    return tl.where(slot == 0, 0, (slot - 1) % (CAPACITY - 1) + 1)
