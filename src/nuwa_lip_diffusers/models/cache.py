"""The decoder's self-attention keys and values, allocated once and written by position.

These are objects rather than lists because offload hooks copy lists, which would lose the writes.
"""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass
class Ring:
    """Which slot each cache position holds. Position 0 keeps the start slot; later slots wrap around the rest.

    A nearby layer never looks further back than a few rows, so a short ring is all it has to store and read.
    """

    held: Tensor  # (rows, capacity) int64; an unused position holds a slot later than any real one

    def place(self, slots: Tensor) -> Tensor:
        """Record `slots` (rows, width) and return their positions."""
        positions = torch.where(slots == 0, 0, (slots - 1) % (self.held.shape[1] - 1) + 1)
        self.held.scatter_(1, positions, slots)
        return positions


@dataclass(frozen=True)
class LayerCache:
    """One layer's view of the cache during one pass."""

    keys_values: Tensor  # (rows, 2 * heads, positions in use, 64)
    positions: Tensor  # (rows, width) int64, where this pass writes

    def extend(self, keys_values: Tensor) -> Tensor:
        index = self.positions[:, None, :, None].expand_as(keys_values)
        return self.keys_values.scatter_(2, index, keys_values)


@dataclass
class KeyValueCache:
    """Made by `MPS2SModel.new_cache`."""

    layers: list[Tensor]  # per decoder layer (rows, 2 * heads, capacity, 64)
    rings: list[Ring]  # for the full layers, then the nearby ones
    max_width: int  # the most slots that one pass may hold
