"""Attention from few queries to many keys. The keys may be split into parts, to keep more of the GPU busy."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import tiles
from .overlap import launch_options, prefetch, start_next, wait
from .run import Run, first_slot, ring_position

SCALE = tl.constexpr(1.4426950408889634 / 8)  # log2(e) over the root of the head width


def attend_to_cache(queries: Tensor, cache: Tensor, run: Run, radius: int | None) -> Tensor:
    """From `queries` (P, dim) to the slots up to their own; with a `radius`, only to near ones and the start slot."""
    return _attend(queries, cache, run, cursor=run.cursor, SIDE=run.side, RADIUS=radius)


def attend_to_memory(queries: Tensor, memory: Tensor, run: Run, shared: int) -> Tensor:
    """From `queries` (P, dim) to the first `shared` keys of their image's `memory`, and then to their own text's."""
    return _attend(queries, memory, run, SHARED=shared, TEXT_LENGTH=(memory.shape[2] - shared) // run.texts)


def _attend(queries: Tensor, keys_values: Tensor, run: Run, **visibility: Any) -> Tensor:
    """`keys_values` is (groups, 2 * heads, capacity, 64), and each group has as many consecutive queries."""
    groups, heads, capacity = len(keys_values), keys_values.shape[1] // 2, keys_values.shape[2]
    group_size, options = len(queries) // groups, launch_options(queries.device)
    tile = tiles.for_attention(group_size, keys_values)
    result, partial = torch.empty_like(queries), None
    if tile.parts > 1:
        partial = queries.new_empty(len(queries) * heads, tile.parts, 64, dtype=torch.float32)
    log_sums = None if partial is None else partial.new_empty(partial.shape[:2])
    _attend_to_part[triton.cdiv(group_size, tile.slots), heads * tile.parts, groups](
        queries,
        keys_values,
        result if partial is None else partial,
        log_sums,
        group_size,
        run.texts,
        run.width,
        heads,
        capacity,
        tile.slots,
        tile.step,
        tile.parts,
        num_warps=tile.warps,
        num_stages=tile.stages,
        **options,
        **visibility,
    )
    if partial is not None:
        padded = triton.next_power_of_2(tile.parts)
        _join_parts[triton.cdiv(len(partial), 8),](
            partial, log_sums, result, len(partial), tile.parts, padded, **options
        )
    return result


@triton.jit(do_not_specialize=["group_size", "texts", "width"])
def _attend_to_part(
    queries: tl.tensor,
    keys_values: tl.tensor,
    result: tl.tensor,
    log_sums: tl.tensor,
    group_size: tl.tensor,
    texts: tl.tensor,
    width: tl.tensor,
    HEADS: tl.constexpr,
    CAPACITY: tl.constexpr,
    TILE: tl.constexpr,
    STEP: tl.constexpr,
    PARTS: tl.constexpr,
    EARLY: tl.constexpr,
    cursor: tl.tensor = None,
    SIDE: tl.constexpr = None,
    RADIUS: tl.constexpr = None,
    SHARED: tl.constexpr = None,
    TEXT_LENGTH: tl.constexpr = None,
) -> None:
    start_next(EARLY)
    head, part, group = tl.program_id(1) // PARTS, tl.program_id(1) % PARTS, tl.program_id(2)
    members = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    real, channels = members < group_size, tl.arange(0, 64)[None, :]
    entries = (group * group_size + members) * HEADS + head
    start, end = 0, CAPACITY
    if cursor is None:
        own_text = SHARED + members // width % texts * TEXT_LENGTH
    else:
        first = first_slot(cursor, group // texts, width, SIDE)
        own = first + members
        end = first + tl.minimum(tl.program_id(0) * TILE + TILE, width)
        if RADIUS is not None:  # The key before the first near one stands in for the start slot.
            start = tl.maximum(first + tl.program_id(0) * TILE - RADIUS * (SIDE + 1) - 1, 0)
    if tl.num_programs(2) <= 2:  # more would push one another out of the L2 cache
        prefetch(keys_values, tl.num_programs(2) * (2 * HEADS * CAPACITY * 64), EARLY)
    keys = keys_values + (group * 2 * HEADS + head).to(tl.int64) * (CAPACITY * 64) + channels
    share = tl.cdiv(end - start, PARTS * STEP) * STEP
    wait(EARLY)

    query = tl.load(queries + entries * 64 + channels, real, 0.0)
    peak = tl.full((TILE, 1), -1e30, tl.float32)  # finite, since a part may hide all its keys from a query
    weight_sum, mixed = tl.zeros((TILE, 1), tl.float32), tl.zeros((TILE, 64), tl.float32)
    for begin in range(start + part * share, tl.minimum(start + (part + 1) * share, end), STEP):
        indices = begin + tl.arange(0, STEP)
        exists, positions, other = (indices < end)[:, None], indices, indices[None, :]
        if cursor is None:
            visible = (other < SHARED) | (other >= own_text) & (other < own_text + TEXT_LENGTH)
        else:
            visible = other <= own
            if RADIUS is not None:
                positions = ring_position(tl.where(indices == start, 0, indices), CAPACITY)
                rows_near = (own - 1) // SIDE - (other - 1) // SIDE <= RADIUS
                columns_near = tl.abs((own - 1) % SIDE - (other - 1) % SIDE) <= RADIUS
                visible &= rows_near & columns_near | (other == start)
        key = tl.load(keys + positions[:, None] * 64, exists, 0.0)
        value = tl.load(keys + (HEADS * CAPACITY + positions[:, None]) * 64, exists, 0.0)
        scores = tl.where(visible, tl.dot(query, tl.trans(key), input_precision="tf32x3") * SCALE, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
        weights, decay = tl.exp2(scores - new_peak), tl.exp2(peak - new_peak)
        weight_sum = weight_sum * decay + tl.sum(weights, 1, keep_dims=True)
        mixed = tl.dot(weights.to(value.dtype), value, mixed * decay, input_precision="tf32x3")
        peak = new_peak

    weight_sum = tl.maximum(weight_sum, 1.0)  # only changes that of a part without keys
    tl.store(result + (entries * PARTS + part) * 64 + channels, mixed / weight_sum, real)
    if PARTS > 1:
        tl.store(log_sums + entries * PARTS + part, peak + tl.log2(weight_sum), real)


@triton.jit(do_not_specialize=["count"])
def _join_parts(
    partial: tl.tensor,
    log_sums: tl.tensor,
    result: tl.tensor,
    count: tl.tensor,
    PARTS: tl.constexpr,
    PADDED_PARTS: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    start_next(EARLY)
    entries = tl.program_id(0) * 8 + tl.arange(0, 8)[:, None, None]
    parts, channels = tl.arange(0, PADDED_PARTS)[None, :, None], tl.arange(0, 64)[None, None, :]
    real = (entries < count) & (parts < PARTS)
    wait(EARLY)
    logs = tl.load(log_sums + entries * PARTS + parts, real, -1e30)
    mixed = tl.load(partial + (entries * PARTS + parts) * 64 + channels, real, 0.0)
    weights = tl.exp2(logs - tl.max(logs, 1, keep_dims=True))
    joined = tl.sum(mixed * weights, 1, keep_dims=True) / tl.sum(weights, 1, keep_dims=True)
    tl.store(result + entries * 64 + channels, joined, entries < count)
