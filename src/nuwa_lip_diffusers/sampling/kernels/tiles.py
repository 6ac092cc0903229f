"""How the kernels divide their work. The rules follow from the shapes alone, so a call's sums never vary."""

from typing import NamedTuple

from torch import Tensor


class Tile(NamedTuple):
    slots: int
    outputs: int
    step: int  # inputs or keys in each turn of the loop
    parts: int  # programs that share one sum
    warps: int
    stages: int


def for_linear(hidden: Tensor, weight: Tensor, in_parts: bool) -> Tile:
    count, (outputs, inputs) = len(hidden), weight.shape
    step = 256 // weight.itemsize
    while inputs % step:
        step //= 2
    steps = inputs // step
    parts = max(n for n in range(1, 6) if steps % n == 0) if in_parts and inputs > 512 else 1
    if count <= 16 or inputs <= 512:
        return Tile(16, 32 if outputs * parts < 8192 else 64, step, parts, 4, 4)
    return Tile(64, 64, step, parts, 4, 3)


def for_attention(group_size: int, keys_values: Tensor) -> Tile:
    groups, heads, keys = len(keys_values), keys_values.shape[1] // 2, keys_values.shape[2]
    slots = 64 if group_size >= 64 and heads > 8 else 16
    programs = groups * heads * -(-group_size // slots)
    parts = 1 if keys <= 512 else max(1, min(6, 132 // programs))
    return Tile(slots, 64, 256 // keys_values.itemsize, parts, 4, 2)
