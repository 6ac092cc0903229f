"""Linear layers for few slots, where the time goes into reading the weights."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from . import tiles
from .overlap import launch_options, load_steps, take_turn
from .span import Span, first_slot, ring_position


def linear(hidden: Tensor, layer: nn.Linear, *, gated: bool = False, dtype: torch.dtype | None = None) -> Tensor:
    """`layer(hidden)` for `hidden` (P, inputs). If `gated`, its first half times the GELU of its second."""
    result = hidden.new_empty(len(hidden), layer.out_features // (1 + gated), dtype=dtype)
    _launch(hidden, layer.weight, layer.bias, result, tiles.for_linear(hidden, layer.weight, False), GATED=gated)
    return result


def linear_in_parts(hidden: Tensor, layer: nn.Linear) -> Tensor:
    """Float32 (parts, P, outputs), whose sum is `layer(hidden)` without the bias. Parts keep more of the GPU busy."""
    tile = tiles.for_linear(hidden, layer.weight, True)
    result = hidden.new_empty(tile.parts, len(hidden), layer.out_features, dtype=torch.float32)
    _launch(hidden, layer.weight, None, result, tile)
    return result


def project_into_cache(hidden: Tensor, to_qkv: nn.Linear, cache: Tensor, span: Span) -> Tensor:
    """Return the queries (P, dim), and write the keys and values into `cache` (rows, 2 * heads, capacity, 64)."""
    queries = torch.empty_like(hidden)
    where = {
        "cursor": span.cursor,
        "texts": span.texts,
        "width": span.width,
        "SIDE": span.side,
        "CAPACITY": cache.shape[2],
    }
    _launch(hidden, to_qkv.weight, None, queries, tiles.for_linear(hidden, to_qkv.weight, False), cache=cache, **where)
    return queries


def _launch(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, result: Tensor, tile: tiles.Linear, **more: Any
) -> None:
    _linear[triton.cdiv(len(weight), tile.outputs), triton.cdiv(len(hidden), tile.slots), tile.parts](
        hidden,
        weight,
        bias,
        result,
        len(hidden),
        *weight.shape,
        tile.slots,
        tile.outputs,
        triton.next_power_of_2(tile.outputs),
        tile.step,
        tile.parts,
        tile.stages == 0,
        num_warps=tile.warps,
        num_stages=tile.stages or 1,
        **launch_options(hidden.device),
        **more,
    )


@triton.jit(do_not_specialize=["count", "texts", "width"])
def _linear(
    hidden: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    result: tl.tensor,
    count: tl.tensor,
    OUTPUTS: tl.constexpr,
    INPUTS: tl.constexpr,
    TILE_SLOTS: tl.constexpr,
    TILE_OUTPUTS: tl.constexpr,
    PADDED: tl.constexpr,
    STEP: tl.constexpr,
    PARTS: tl.constexpr,
    HOLD: tl.constexpr,
    EARLY: tl.constexpr,
    GATED: tl.constexpr = False,
    cache: tl.tensor = None,
    cursor: tl.tensor = None,
    texts: tl.tensor = None,
    width: tl.tensor = None,
    SIDE: tl.constexpr = None,
    CAPACITY: tl.constexpr = None,
) -> None:
    first_output, part = tl.program_id(0) * TILE_OUTPUTS, tl.program_id(2)
    outputs, end = first_output + tl.arange(0, PADDED), tl.minimum(first_output + TILE_OUTPUTS, OUTPUTS)
    slots = tl.program_id(1) * TILE_SLOTS + tl.arange(0, TILE_SLOTS)
    real_slots, real_outputs = (slots < count)[:, None], (outputs < end)[None, :]
    # Interleaving the two halves puts each value beside its gate.
    units = outputs // 2 + outputs % 2 * (OUTPUTS // 2) if GATED else outputs
    if bias is not None:
        offsets = tl.load(bias + units, outputs < end)
    if cache is not None:
        rows = tl.minimum(slots, count - 1) // width
        positions = ring_position(first_slot(cursor, rows // texts, width, SIDE) + slots % width, CAPACITY)
    inputs = part * (INPUTS // PARTS) + tl.arange(0, STEP)
    weight += units[None, :] * INPUTS + inputs[:, None]
    if TILE_SLOTS == 1:
        total = _times_one_slot(hidden + slots * INPUTS + inputs, weight, real_outputs, INPUTS // PARTS, EARLY)
    else:
        hidden += slots[:, None] * INPUTS + inputs[None, :]
        total = _times_slots(hidden, real_slots, weight, real_outputs, INPUTS // PARTS, HOLD, EARLY)
    if bias is not None:
        total += offsets[None, :]

    if GATED:
        value, gate = tl.split(tl.reshape(total, (TILE_SLOTS, PADDED // 2, 2)))
        pairs = (tl.program_id(0) * (TILE_OUTPUTS // 2) + tl.arange(0, PADDED // 2))[None, :]
        pairs_end = tl.minimum((tl.program_id(0) + 1) * (TILE_OUTPUTS // 2), OUTPUTS // 2)
        gated = value * gate * (0.5 + 0.5 * tl.erf(gate * 0.7071067811865476))
        tl.store(result + slots[:, None] * (OUTPUTS // 2) + pairs, gated, real_slots & (pairs < pairs_end))
    elif cache is None:
        tl.store(
            result + (part * count + slots[:, None]) * OUTPUTS + outputs[None, :], total, real_slots & real_outputs
        )
    else:
        channels = outputs[None, :] - INPUTS  # negative for the queries
        heads = rows[:, None] * (2 * INPUTS // 64) + channels // 64
        in_cache = cache + (heads * CAPACITY + positions[:, None]).to(tl.int64) * 64 + outputs[None, :] % 64
        in_queries = result + slots[:, None] * INPUTS + outputs[None, :]
        tl.store(in_cache, total, real_slots & real_outputs & (channels >= 0))
        tl.store(in_queries, total, real_slots & real_outputs & (channels < 0))


@triton.jit
def _times_slots(
    hidden: tl.tensor,
    real_slots: tl.tensor,
    weight: tl.tensor,
    real_outputs: tl.tensor,
    LENGTH: tl.constexpr,
    HOLD: tl.constexpr,
    EARLY: tl.constexpr,
) -> tl.tensor:
    """`hidden` (slots, step) and `weight` (step, outputs) point at the first step of `LENGTH` inputs."""
    STEP: tl.constexpr = weight.shape[0]
    total = tl.zeros((hidden.shape[0], weight.shape[1]), tl.float32)
    # tf32x3 applies to float32 alone, and keeps its precision.
    if HOLD:
        held = load_steps(weight, real_outputs, LENGTH, STEP)
        take_turn(EARLY)
        lefts = load_steps(hidden, real_slots, LENGTH, STEP)
        for index in tl.static_range(LENGTH // STEP):
            total = tl.dot(lefts[index], held[index], total, input_precision="tf32x3")
    else:
        take_turn(EARLY)
        for done in range(0, LENGTH, STEP):
            left, right = tl.load(hidden + done, real_slots, 0.0), tl.load(weight + done, real_outputs, 0.0)
            total = tl.dot(left, right, total, input_precision="tf32x3")
    return total


@triton.jit
def _times_one_slot(
    hidden: tl.tensor, weight: tl.tensor, real_outputs: tl.tensor, LENGTH: tl.constexpr, EARLY: tl.constexpr
) -> tl.tensor:
    """Without tensor cores, which would pad the slot to 16. The weights wait in registers for `hidden` (step,)."""
    STEP: tl.constexpr = weight.shape[0]
    held = load_steps(weight, real_outputs, LENGTH, STEP)
    take_turn(EARLY)
    products = tl.zeros(weight.shape, tl.float32)
    for index in tl.static_range(LENGTH // STEP):
        products += held[index].to(tl.float32) * tl.load(hidden[:, None] + index * STEP).to(tl.float32)
    return tl.sum(products, 0, keep_dims=True)
