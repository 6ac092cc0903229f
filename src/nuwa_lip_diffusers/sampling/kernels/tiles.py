"""How the kernels divide their work: rules drawn from a search on an H100.

They follow from shapes alone, with no tuning at run time, so the same call always adds its numbers in the same order.
"""

import math
from typing import NamedTuple

import torch
import triton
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


# By the most slots, and then by layer. For half precision, and for a model as wide as the published one.
WIDE = {
    1: {
        "qkv": Linear(1, 4, 256, 1, 4, 0),
        "query": Linear(1, 16, 256, 1, 4, 0),
        "merge": Linear(1, 4, 256, 1, 1, 0),
        "widen": Linear(1, 8, 256, 1, 1, 0),
        "narrow": Linear(1, 2, 1024, 1, 4, 0),
    },
    32: {
        "qkv": Linear(16, 32, 128, 1, 4, 6),
        "query": Linear(16, 32, 256, 1, 4, 3),
        "merge": Linear(16, 32, 128, 5, 4, 0),
        "widen": Linear(16, 64, 128, 1, 4, 3),
        "narrow": Linear(16, 32, 128, 5, 4, 6),
    },
    256: {
        "qkv": Linear(64, 64, 128, 1, 4, 4),
        "query": Linear(64, 32, 64, 1, 4, 7),
        "merge": Linear(64, 32, 128, 1, 4, 6),
        "widen": Linear(128, 80, 64, 1, 8, 5),
        "narrow": Linear(64, 128, 64, 4, 4, 6),
    },
}
MANY_SLOTS = Linear(128, 128, 64, 1, 8, 4)


def for_linear(hidden: Tensor, weight: Tensor, in_parts: bool) -> Linear:
    """The best tile, fitted to the layer's width and precision and to the GPU's shared memory."""
    tile = _best_linear(len(hidden), weight, in_parts)
    step = math.gcd(tile.step * 2 // weight.itemsize, weight.shape[1])
    steps = weight.shape[1] // step
    parts = max(count for count in range(1, tile.parts + 1) if steps % count == 0) if in_parts else 1
    stage_bytes = (tile.slots + triton.next_power_of_2(tile.outputs)) * step * weight.itemsize
    room = _shared_memory(weight.device) // stage_bytes
    return tile._replace(step=step, parts=parts, stages=min(tile.stages, room))


def _best_linear(count: int, weight: Tensor, in_parts: bool) -> Linear:
    outputs, inputs = weight.shape
    if inputs <= 512:
        return Linear(16, 32, 128, inputs // 256 or 1, 4, 0) if outputs <= 256 else Linear(64, 32, 128, 1, 4, 3)
    if in_parts:
        layer = "merge" if inputs == outputs else "narrow"
    else:
        layer = "query" if inputs == outputs else "qkv" if outputs == 3 * inputs else "widen"
    return next((tiles[layer] for most, tiles in WIDE.items() if count <= most), MANY_SLOTS)


def for_attention(group_size: int, keys_values: Tensor, nearby: bool) -> Attention:
    programs = len(keys_values) * keys_values.shape[1] // 2 * triton.cdiv(group_size, 16)  # for each part of the keys
    if nearby:
        tile = Attention(16, 256, 8 if programs <= 128 else 4)
    else:
        tile = Attention(64, 128, 4) if group_size >= 64 else Attention(16, 128, 4 if programs <= 24 else 2)
    return tile._replace(keys=tile.keys * 2 // keys_values.itemsize)


def _shared_memory(device: torch.device) -> int:
    if device.type != "cuda":  # Triton's interpreter
        return 2**16
    return torch.cuda.get_device_properties(device).shared_memory_per_block_optin  # type: ignore[attr-defined]
