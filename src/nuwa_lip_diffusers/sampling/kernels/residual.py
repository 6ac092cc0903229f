"""The float32 residual stream (P, dim). Each change of it also gives the next branch its normalised input."""

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from ...models import SlotInputs
from ...models.blocks import Branch
from .overlap import launch_options, take_turn
from .span import Span, first_slot


def embed_and_normalise(tokens: Tensor, inputs: SlotInputs, span: Span, norm: nn.LayerNorm) -> tuple[Tensor, Tensor]:
    """The stream for `tokens` (samples, G, G), and its `norm`."""
    codes, reads_token, offsets = inputs.codes, inputs.reads_token, inputs.offsets
    count, dim = len(offsets) * span.width, offsets.shape[2]
    stream, normed = offsets.new_empty(count, dim, dtype=torch.float32), offsets.new_empty(count, dim)
    early = launch_options(offsets.device)["EARLY"]  # This one never starts early, so the cursor is final for the rest.
    _embed[count,](
        tokens,
        codes,
        reads_token,
        offsets,
        *span,
        stream,
        norm.weight,
        norm.bias,
        norm.eps,
        normed,
        *_sizes(dim),
        early,
    )
    return stream, normed


def add_and_normalise(stream: Tensor, parts: Tensor, branch: Branch, norm: nn.LayerNorm) -> Tensor:
    """Finish `branch.merge` in place, from the `parts` (parts, P, dim) of its `to_out`. Returns `norm(stream)`."""
    normed = torch.empty_like(stream, dtype=norm.weight.dtype)
    _add[len(stream),](
        parts,
        branch.to_out.bias,
        branch.scale,
        stream,
        norm.weight,
        norm.bias,
        norm.eps,
        normed,
        len(parts),
        *_sizes(stream.shape[1]),
        num_warps=1 if stream.shape[1] <= 256 else 8,
        **launch_options(stream.device),
    )
    return normed


def _sizes(dim: int) -> tuple[int, int]:
    return dim, triton.next_power_of_2(dim)


@triton.jit(do_not_specialize=["texts", "width"])
def _embed(
    tokens: tl.tensor,
    codes: tl.tensor,
    reads_token: tl.tensor,
    offsets: tl.tensor,
    cursor: tl.tensor,
    texts: tl.tensor,
    width: tl.tensor,
    SIDE: tl.constexpr,
    stream: tl.tensor,
    norm_weight: tl.tensor,
    norm_bias: tl.tensor,
    EPS: tl.constexpr,
    normed: tl.tensor,
    DIM: tl.constexpr,
    PADDED: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    take_turn(EARLY)
    row, channels = tl.program_id(0) // width, tl.arange(0, PADDED)
    real = channels < DIM
    slot = first_slot(cursor, row // texts, width, SIDE) + tl.program_id(0) % width
    token = tl.load(tokens + row // texts * (SIDE * SIDE) + tl.maximum(slot - 1, 0))
    entry = row.to(tl.int64) * (SIDE * SIDE) + slot
    hidden = tl.load(offsets + entry * DIM + channels, real, 0.0).to(tl.float32)
    hidden += tl.load(codes + token * DIM + channels, real & tl.load(reads_token + entry), 0.0)
    gain, shift = tl.load(norm_weight + channels, real), tl.load(norm_bias + channels, real)
    _store(hidden, stream, gain, shift, EPS, normed, channels, DIM)


@triton.jit
def _add(
    parts: tl.tensor,
    bias: tl.tensor,
    scale: tl.tensor,
    stream: tl.tensor,
    norm_weight: tl.tensor,
    norm_bias: tl.tensor,
    EPS: tl.constexpr,
    normed: tl.tensor,
    PARTS: tl.constexpr,
    DIM: tl.constexpr,
    PADDED: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    channels = tl.arange(0, PADDED)
    real = channels < DIM
    change, factor = tl.load(bias + channels, real, 0.0).to(tl.float32), tl.load(scale + channels, real, 0.0)
    gain, shift = tl.load(norm_weight + channels, real), tl.load(norm_bias + channels, real)
    take_turn(EARLY)
    hidden = tl.load(stream + tl.program_id(0) * DIM + channels, real, 0.0)
    for part in tl.static_range(PARTS):
        change += tl.load(parts + (part * tl.num_programs(0) + tl.program_id(0)) * DIM + channels, real, 0.0)
    _store(hidden + change * factor, stream, gain, shift, EPS, normed, channels, DIM)


@triton.jit
def _store(
    hidden: tl.tensor,
    stream: tl.tensor,
    gain: tl.tensor,
    shift: tl.tensor,
    EPS: tl.constexpr,
    normed: tl.tensor,
    channels: tl.tensor,
    DIM: tl.constexpr,
) -> None:
    real, place = channels < DIM, tl.program_id(0) * DIM + channels
    centred = tl.where(real, hidden - tl.sum(hidden) / DIM, 0.0)
    tl.store(normed + place, centred * tl.rsqrt(tl.sum(centred * centred) / DIM + EPS) * gain + shift, real)
    tl.store(stream + place, hidden, real)
