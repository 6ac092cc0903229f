"""Attention from few queries to many keys. Each program takes one part of the keys, and a second kernel joins them."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import tiles
from .overlap import launch_options, load_steps, take_turn
from .span import Span, first_slot, ring_position

SCALE = tl.constexpr(1.4426950408889634 / 8)  # log2(e) over the root of the head width
JOINED = tl.constexpr(4)  # results of one head that a joining program makes


def attend_to_cache(queries: Tensor, cache: Tensor, span: Span, radius: int | None) -> Tensor:
    """From `queries` (P, dim) to the slots up to their own; with a `radius`, only to near ones and the start slot."""
    tile = tiles.for_attention(span.width, cache, radius is not None)
    keys = span.side**2 if radius is None else 1 + radius * (span.side + 1) + tile.queries
    return _attend(_attend_to_cache, queries, cache, tile, keys, *span, radius)


def attend_to_memory(queries: Tensor, memory: Tensor, span: Span, shared: int) -> Tensor:
    """From `queries` (P, dim) to the first `shared` keys of their image's `memory`, and then to their own text's."""
    tile, keys = tiles.for_attention(len(queries) // len(memory), memory, False), memory.shape[2]
    return _attend(_attend_to_memory, queries, memory, tile, keys, span.width, span.texts, shared)


def _attend(kernel: Any, queries: Tensor, keys_values: Tensor, tile: tiles.Attention, keys: int, *more: Any) -> Tensor:
    """`keys_values` is (groups, 2 * heads, capacity, 64), and each group has as many consecutive queries."""
    groups, heads, capacity = len(keys_values), keys_values.shape[1] // 2, keys_values.shape[2]
    group_size, parts, options = len(queries) // groups, triton.cdiv(keys, tile.keys), launch_options(queries.device)
    partial = queries.new_empty(len(queries) * heads, parts, 64)
    log_sums = queries.new_empty(len(partial), parts, dtype=torch.float32)
    sizes = group_size, heads, capacity, parts, tile.queries, tile.keys
    kernel[triton.cdiv(group_size, tile.queries), heads * parts, groups](
        queries, keys_values, partial, log_sums, *sizes, *more, num_warps=tile.warps, **options
    )
    if parts == 1:
        return partial.view_as(queries)
    result = torch.empty_like(queries)
    grid = (triton.cdiv(len(partial), JOINED.value),)
    _join_parts[grid](partial, log_sums, result, len(partial), parts, num_warps=1, **options)
    return result


@triton.jit(do_not_specialize=["group_size", "texts", "width"])
def _attend_to_cache(
    queries: tl.tensor,
    cache: tl.tensor,
    partial: tl.tensor,
    log_sums: tl.tensor,
    group_size: tl.tensor,
    HEADS: tl.constexpr,
    CAPACITY: tl.constexpr,
    PARTS: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    cursor: tl.tensor,
    texts: tl.tensor,
    width: tl.tensor,
    SIDE: tl.constexpr,
    RADIUS: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    first = first_slot(cursor, tl.program_id(2) // texts, width, SIDE)
    lowest = first + tl.program_id(0) * QUERIES
    own, slots = lowest + tl.arange(0, QUERIES), tl.program_id(1) % PARTS * KEYS + tl.arange(0, KEYS)
    if RADIUS is not None:  # the start slot, and then the earliest that can be near
        slots = tl.where(slots == 0, 0, slots + tl.maximum(lowest - RADIUS * (SIDE + 1) - 1, 0))
    keys = _keys_at(cache, ring_position(slots, CAPACITY), HEADS, CAPACITY, PARTS)
    values = keys + HEADS * CAPACITY * 64
    old, new = (slots < first)[:, None], ((slots >= first) & (slots < tl.minimum(lowest + QUERIES, first + width)))
    key, value = tl.load(keys, old, 0.0), tl.load(values, old, 0.0)

    own, other = own[:, None] - 1, slots[None, :] - 1  # the cells that they hold
    visible = other <= own
    if RADIUS is not None:
        rows_near, columns_near = own // SIDE - other // SIDE <= RADIUS, tl.abs(own % SIDE - other % SIDE) <= RADIUS
        visible &= rows_near & columns_near | (other < 0)
    take_turn(EARLY)
    key, value = tl.load(keys, new[:, None], key), tl.load(values, new[:, None], value)
    _mix(queries, key, value, visible, partial, log_sums, group_size, HEADS, PARTS, QUERIES)


@triton.jit(do_not_specialize=["group_size", "width"])
def _attend_to_memory(
    queries: tl.tensor,
    memory: tl.tensor,
    partial: tl.tensor,
    log_sums: tl.tensor,
    group_size: tl.tensor,
    HEADS: tl.constexpr,
    CAPACITY: tl.constexpr,
    PARTS: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    width: tl.tensor,
    TEXTS: tl.constexpr,
    SHARED: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    positions = tl.program_id(1) % PARTS * KEYS + tl.arange(0, KEYS)
    keys, exists = _keys_at(memory, positions, HEADS, CAPACITY, PARTS), positions < CAPACITY
    key, value = tl.load(keys, exists[:, None], 0.0), tl.load(keys + HEADS * CAPACITY * 64, exists[:, None], 0.0)
    visible = exists[None, :]
    if TEXTS > 1:
        own_text = (tl.program_id(0) * QUERIES + tl.arange(0, QUERIES)) // width % TEXTS
        text = (positions - SHARED) // ((CAPACITY - SHARED) // TEXTS)
        visible = (positions < SHARED)[None, :] | (text[None, :] == own_text[:, None])
    take_turn(EARLY)
    _mix(queries, key, value, visible, partial, log_sums, group_size, HEADS, PARTS, QUERIES)


@triton.jit
def _keys_at(
    keys_values: tl.tensor, positions: tl.tensor, HEADS: tl.constexpr, CAPACITY: tl.constexpr, PARTS: tl.constexpr
) -> tl.tensor:
    """Pointers (positions, 64) for this program's group and head."""
    head = (tl.program_id(2) * 2 * HEADS + tl.program_id(1) // PARTS).to(tl.int64)
    return keys_values + head * (CAPACITY * 64) + (positions[:, None] * 64 + tl.arange(0, 64)[None, :])


@triton.jit
def _mix(
    queries: tl.tensor,
    key: tl.tensor,
    value: tl.tensor,
    visible: tl.tensor,
    partial: tl.tensor,
    log_sums: tl.tensor,
    group_size: tl.tensor,
    HEADS: tl.constexpr,
    PARTS: tl.constexpr,
    QUERIES: tl.constexpr,
) -> None:
    """Store the attention to one part of the keys, and the logarithm of that part's weight."""
    members, channels = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES)[:, None], tl.arange(0, 64)[None, :]
    entries, real = (tl.program_id(2) * group_size + members) * HEADS + tl.program_id(1) // PARTS, members < group_size
    query = tl.load(queries + entries * 64 + channels, real, 0.0)
    scores = tl.where(visible, tl.dot(query, tl.trans(key), input_precision="tf32x3"), -float("inf"))
    peak = tl.maximum(tl.max(scores, 1, keep_dims=True) * SCALE, -1e30)  # A part may hide all its keys from a query.
    weights = tl.exp2(scores * SCALE - peak)
    total = tl.maximum(tl.sum(weights, 1, keep_dims=True), 0.5)
    mixed = tl.dot(weights.to(value.dtype), value, input_precision="tf32x3") * (1 / total)
    entries = entries * PARTS + tl.program_id(1) % PARTS
    tl.store(partial + entries * 64 + channels, mixed, real)
    tl.store(log_sums + entries, peak + tl.log2(total), real)


@triton.jit(do_not_specialize=["count"])
def _join_parts(
    partial: tl.tensor,
    log_sums: tl.tensor,
    result: tl.tensor,
    count: tl.tensor,
    PARTS: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    entries, channels = tl.program_id(0) * JOINED + tl.arange(0, JOINED)[:, None], tl.arange(0, 64)[None, :]
    first = tl.minimum(entries, count - 1) * PARTS
    take_turn(EARLY)
    logs = load_steps(log_sums + first, None, PARTS, 1)
    mixes = load_steps(partial + first * 64 + channels, None, PARTS * 64, 64)
    peak = logs[0]
    for part in tl.static_range(1, PARTS):
        peak = tl.maximum(peak, logs[part])
    joined, total = tl.zeros((JOINED, 64), tl.float32), tl.zeros((JOINED, 1), tl.float32)
    for part in tl.static_range(PARTS):
        weight = tl.exp2(logs[part] - peak)
        joined, total = joined + mixes[part] * weight, total + weight
    tl.store(result + entries * 64 + channels, joined * (1 / total), entries < count)
