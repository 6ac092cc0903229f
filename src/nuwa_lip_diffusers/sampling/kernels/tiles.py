"""How the kernels divide their work: rules drawn from a search on an H100.

They follow from shapes alone, with no tuning at run time, so the same call always adds its numbers in the same order.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class Linear(NamedTuple):
    slots: int
    outputs: int
    step: int  # inputs in each product
    parts: int  # programs that share one sum
    warps: int
    stages: int  # steps in flight; 0 loads all of a program's weights before its input is ready


class Attention(NamedTuple):
    queries: int
    keys: int
    warps: int


def for_linear(hidden: Tensor, weight: Tensor, in_parts: bool) -> Linear:
    tile = _best_linear(len(hidden), *weight.shape)
    step = tile.step * 2 // weight.itemsize
    while weight.shape[1] % step:
        step //= 2
    steps = weight.shape[1] // step
    parts = max(count for count in range(1, tile.parts + 1) if steps % count == 0) if in_parts else 1
    room = _shared_memory(weight.device) // ((tile.slots + tile.outputs) * step * weight.itemsize)
    return tile._replace(step=step, parts=parts, stages=min(tile.stages, room))


def _best_linear(count: int, outputs: int, inputs: int) -> Linear:
    """For half precision."""
    if inputs <= 512:
        return Linear(64, 32 if outputs > 768 else 16, 128, inputs // 256 or 1, 4, 3)
    if count == 1 and outputs != 3 * inputs:
        return (
            Linear(1, 8, 256, 1, 2, 0)
            if outputs > inputs
            else Linear(1, 2, 1024, 1, 4, 0)
            if inputs > outputs
            else Linear(1, 4, 256, 1, 4, 0)
        )
    if count <= 32:
        return Linear(16, 32, 128, 5, 4, 6)
    if outputs > 4 * inputs:
        return Linear(128, 128, 64, 1, 8, 6)
    if inputs > outputs:
        return Linear(64, 128, 64, 4, 4, 6)
    return Linear(64, 64, 128, 1, 4, 4) if outputs > inputs else Linear(64, 32, 128, 1, 4, 6)


def for_attention(group_size: int, keys_values: Tensor, nearby: bool) -> Attention:
    keys = (512 if nearby else 256) // keys_values.itemsize
    return Attention(64 if group_size >= 64 and not nearby else 16, keys, 4)


def _shared_memory(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).shared_memory_per_block_optin if device.type == "cuda" else 2**16
