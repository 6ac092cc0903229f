"""The decoder pass on our own kernels: `Draft.advance` with at most 13 launches a layer."""

from typing import cast

import torch
from torch import Tensor

from ...models import MPS2SModel, SlotInputs
from ...models.blocks import DecoderBlock
from .. import kernels
from ..draft import Draft


def advance(model: MPS2SModel, draft: Draft, inputs: SlotInputs, width: int) -> None:
    span = kernels.Span(draft.cursor, draft.texts, width, draft.context.grid_side)
    kernels.draw_and_move(decode(model, draft, inputs, span), draft, span)


def decode(model: MPS2SModel, draft: Draft, inputs: SlotInputs, span: kernels.Span) -> Tensor:
    """Float32 logits (rows * width, codebook_size)."""
    side = draft.context.grid_side
    image_keys = side**2 + (side // model.cells_a_patch) ** 2
    blocks = cast(list[DecoderBlock], list(model.decoder))
    first_norm, *next_norms = [*(block.self_attention.norm for block in blocks), model.norm_out]
    stream, normed = kernels.embed_and_normalise(draft.tokens, inputs, span, first_norm)
    for block, nearby, cache, memory, next_norm in zip(
        blocks, model.is_nearby, draft.cache.layers, draft.context.keys_values, next_norms, strict=True
    ):
        own, cross, feed = block.self_attention, block.cross_attention, block.feed_forward
        queries = kernels.project_into_cache(normed, own.to_qkv, cache, span)
        mixed = kernels.attend_to_cache(queries, cache, span, model.radius if nearby else None)
        normed = kernels.add_and_normalise(stream, kernels.linear_in_parts(mixed, own.to_out), own, cross.norm)

        mixed = kernels.attend_to_memory(kernels.linear(normed, cross.to_q), memory, span, image_keys)
        normed = kernels.add_and_normalise(stream, kernels.linear_in_parts(mixed, cross.to_out), cross, feed.norm)

        inner = kernels.linear(normed, feed.to_inner, gated=True)
        normed = kernels.add_and_normalise(stream, kernels.linear_in_parts(inner, feed.to_out), feed, next_norm)
    return kernels.linear(normed, model.to_logits, dtype=torch.float32)
