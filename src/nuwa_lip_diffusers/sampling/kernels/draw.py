"""The end of a pass, as in `Draft.advance`: guidance, the top-k draw, and the move of the cursor."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..draft import MAX_WIDTH, Draft
from .overlap import launch_options, take_turn
from .span import Span, first_slot


def draw_and_move(logits: Tensor, draft: Draft, span: Span) -> None:
    """Update the draft's tokens, cursor and `finite` from float32 `logits` (P, codebook_size)."""
    samples, codes, options = len(draft.tokens), logits.shape[1], launch_options(logits.device)
    stops = logits.new_empty(samples, MAX_WIDTH, dtype=torch.int32)
    _draw[span.width, samples](
        logits,
        draft.noise,
        draft.lean,
        draft.guidance_scale,
        draft.top_k,
        draft.cell_mask,
        draft.tokens,
        draft.finite,
        stops,
        *span,
        codes,
        triton.next_power_of_2(codes),
        MAX_WIDTH,
        num_warps=4 if codes <= 2048 else 16,
        **options,
    )
    _move[samples,](stops, span.cursor, span.width, MAX_WIDTH, num_warps=1, **options)


@triton.jit(do_not_specialize=["top_k", "texts", "width"])
def _draw(
    logits: tl.tensor,
    noise: tl.tensor,
    lean: tl.tensor,
    guidance_scale: tl.tensor,
    top_k: tl.tensor,
    cell_mask: tl.tensor,
    tokens: tl.tensor,
    finite: tl.tensor,
    stops: tl.tensor,
    cursor: tl.tensor,
    texts: tl.tensor,
    width: tl.tensor,
    SIDE: tl.constexpr,
    CODES: tl.constexpr,
    PADDED: tl.constexpr,
    MAX_WIDTH: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    step, sample, codes = tl.program_id(0), tl.program_id(1), tl.arange(0, PADDED)
    first, real = first_slot(cursor, sample, width, SIDE), codes < CODES
    cell = sample.to(tl.int64) * (SIDE * SIDE) + first + step
    is_open = tl.load(cell_mask + cell) & (first + step >= tl.load(cursor + sample))
    guess, scale = tl.load(tokens + cell), tl.load(guidance_scale)
    gumbel = tl.load(noise + cell * CODES + codes, real & is_open, 0.0)
    take_turn(EARLY)

    logits += (sample * texts * width + step) * CODES + codes
    scores = tl.load(logits, real, 0.0)
    if texts == 2:
        scores += (scale - 1) * (scores - tl.load(logits + width * CODES, real, 0.0))
    if lean is not None:
        scores += tl.load(lean + cell * CODES + codes, real & is_open, 0.0)
    stop = first + width
    if not tl.sum(tl.abs(scores)) < float("inf"):
        tl.store(finite, False)
    elif is_open:
        # No sorting: a winner outside the top k rules out itself and all below it, and the rest run again.
        scores = tl.where(real, scores, -float("inf"))
        floor, rank, drawn = -float("inf"), top_k, 0
        while rank >= top_k:
            drawn = tl.argmax(tl.where(scores > floor, scores + gumbel, -float("inf")), 0)
            floor = tl.max(tl.where(codes == drawn, scores, -float("inf")))
            rank = tl.sum((scores > floor).to(tl.int32))
        if drawn != guess:
            tl.store(tokens + cell, drawn)
            stop = first + step + 1
    tl.store(stops + sample * MAX_WIDTH + step, stop)


@triton.jit(do_not_specialize=["width"])
def _move(stops: tl.tensor, cursor: tl.tensor, width: tl.tensor, MAX_WIDTH: tl.constexpr, EARLY: tl.constexpr) -> None:
    steps = tl.arange(0, MAX_WIDTH)
    take_turn(EARLY)
    tl.store(
        cursor + tl.program_id(0), tl.min(tl.load(stops + tl.program_id(0) * MAX_WIDTH + steps, steps < width, 2**30))
    )
