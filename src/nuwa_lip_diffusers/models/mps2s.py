"""MP-S2S: predicts the hole's tokens from the text, the pixels and the known tokens.

The decoder works on slots. Slot 0 is the start embedding, slot n holds cell n - 1, and every slot n predicts cell n.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self, overload

import torch
from diffusers.configuration_utils import register_to_config
from diffusers.loaders import PeftAdapterMixin
from torch import Tensor, nn
from torch.nn import functional as F

from .base import StagedModel
from .blocks import HEAD_DIM, DecoderBlock, EncoderBlock, split_heads
from .cache import KeyValueCache, LayerCache, Ring
from .linear import Linear


@dataclass(frozen=True)
class Context:
    """Everything that the decoder reads about B images, each with K texts. Decoder row r uses text r % K."""

    memory: Tensor  # (B, N + patches + K * T, dim): token encoder, patch encoder, texts
    keys_values: list[Tensor]  # the memory as each decoder layer sees it, (B, 2 * heads, memory length, 64)
    text_bias: Tensor | None  # (K, memory length), hides the other texts; None when K is 1
    slot_hints: Tensor | None  # (B, K, N, dim), added to each slot in the aligned layout
    places: Tensor  # (B, N) int64: which cell of the model's whole grid each cell stands for

    @property
    def grid_side(self) -> int:
        return math.isqrt(self.places.shape[1])


@dataclass(frozen=True)
class SlotInputs:
    """The embeddings of all slots, whichever tokens they hold: `offsets + codes[token] * reads_token`."""

    codes: Tensor  # (codebook_size, dim)
    reads_token: Tensor  # (rows, N) bool
    offsets: Tensor  # (rows, N, dim)


class AxialPositions(nn.Module):
    def __init__(self, side: int, dim: int) -> None:
        super().__init__()
        self.frame = nn.Parameter(torch.randn(dim) * 0.02)
        self.rows = nn.Parameter(torch.randn(side, dim) * 0.02)
        self.columns = nn.Parameter(torch.randn(side, dim) * 0.02)

    def forward(self, cells: Tensor) -> Tensor:
        side = len(self.rows)
        return self.frame + F.embedding(cells // side, self.rows) + F.embedding(cells % side, self.columns)

    def square(self, corner: Tensor, side: int) -> Tensor:
        """The cells (B, side * side) of the squares whose first row and column are `corner` (B, 2)."""
        rows, columns = (corner[..., None] + torch.arange(side, device=corner.device)).unbind(1)
        return (rows[:, :, None] * len(self.rows) + columns[:, None]).flatten(1)


class MPS2SModel(StagedModel, PeftAdapterMixin):
    """The multi-perspective sequence-to-sequence transformer. The defaults are the published size.

    `model(tokens, cell_mask, pixels, text_states)` gives the teacher-forced logits (B, N, codebook_size).
    `slot_layout` is `"published"`, or `"aligned"`, which tells each slot where it is and what lies around it.
    `codebook_id` is that of the DF-VQGAN whose tokens the model was trained on.
    """

    _no_split_modules = ["EncoderBlock", "DecoderBlock"]
    _repeated_blocks = ["EncoderBlock", "DecoderBlock"]

    @register_to_config
    def __init__(
        self,
        image_size: int = 256,
        grid_size: int = 32,
        patch_size: int = 16,
        codebook_size: int = 8192,
        codebook_dim: int = 256,
        text_dim: int = 512,
        dim: int = 1280,
        feed_forward_dim: int = 5120,
        token_encoder_layers: int = 12,
        patch_encoder_layers: int = 12,
        decoder_layers: int = 24,
        full_attention_every: int = 4,
        nearby_radius: int = 5,
        slot_layout: str = "published",
        dropout: float = 0.1,
        codebook_id: str | None = None,
    ) -> None:
        super().__init__()
        if slot_layout not in ("published", "aligned"):
            raise ValueError(f"slot_layout must be 'published' or 'aligned', not {slot_layout!r}.")
        if dim % HEAD_DIM:
            raise ValueError(f"dim must be a multiple of the head width {HEAD_DIM}, not {dim}.")
        self.aligned = slot_layout == "aligned"
        self.radius, self.cells_a_patch = nearby_radius, grid_size * patch_size // image_size  # along one side
        self.is_nearby = [layer % full_attention_every > 0 for layer in range(decoder_layers)]

        self.token_embedding = nn.Embedding(codebook_size, codebook_dim)
        self.token_projection = Linear(codebook_dim, dim)
        self.cell_positions = AxialPositions(grid_size, dim)
        self.mask_embedding = nn.Parameter(torch.randn(dim) * 0.02)
        self.start_embedding = nn.Parameter(torch.randn(dim) * 0.02)
        self.patch_embedding = nn.Conv2d(3, dim, patch_size, stride=patch_size)
        self.patch_positions = AxialPositions(image_size // patch_size, dim)
        self.text_projection = Linear(text_dim, dim)

        sizes = dim, feed_forward_dim, dropout
        self.token_encoder = nn.ModuleList(EncoderBlock(*sizes) for _ in range(token_encoder_layers))
        self.patch_encoder = nn.ModuleList(EncoderBlock(*sizes) for _ in range(patch_encoder_layers))
        # Outside the decoder blocks, because they run once an image and offloading moves whole blocks.
        self.memory_to_kv = nn.ModuleList(Linear(dim, 2 * dim, bias=False) for _ in range(decoder_layers))
        self.decoder = nn.ModuleList(DecoderBlock(*sizes) for _ in range(decoder_layers))
        self.norm_out = nn.LayerNorm(dim)
        self.to_logits = Linear(dim, codebook_size)

    if TYPE_CHECKING:

        @overload
        def __call__(
            self, tokens: Tensor, cell_mask: Tensor, pixels: Tensor, text_states: Tensor, corner: Tensor | None = None
        ) -> Tensor: ...
        @overload
        def __call__(
            self,
            tokens: Tensor,
            cell_mask: Tensor,
            pixels: Tensor,
            text_states: Tensor,
            corner: Tensor | None = None,
            *,
            stage: Literal["encode"],
        ) -> Context: ...
        @overload
        def __call__(
            self,
            tokens: Tensor,
            cell_mask: Tensor,
            context: Context,
            slots: Tensor | None = None,
            cache: KeyValueCache | None = None,
            horizon: int | None = None,
            *,
            layer_outputs: list[Tensor] | None = None,
            stage: Literal["decode"],
        ) -> Tensor: ...
        @overload
        def __call__(self, cell_mask: Tensor, context: Context, *, stage: Literal["slot_inputs"]) -> SlotInputs: ...
        def __call__(self, *inputs: Any, **options: Any) -> Any: ...

    def encode(
        self, tokens: Tensor, cell_mask: Tensor, pixels: Tensor, text_states: Tensor, corner: Tensor | None = None
    ) -> Context:
        """Read the three views. `tokens` and the bool `cell_mask` are (B, G, G); hole tokens are ignored.

        `pixels` (B, 3, S, S) must be blanked. `text_states` is the text encoder's last hidden state, (B, T, text_dim),
        or (B, K, T, text_dim) for K texts that share each image.

        A smaller square than the model's stands for a part of its frame, which begins `corner` (B, 2) patches down and
        across, and by default lies in the middle.
        """
        return self(tokens, cell_mask, pixels, text_states, corner, stage="encode")

    def decode(
        self,
        tokens: Tensor,
        cell_mask: Tensor,
        context: Context,
        slots: Tensor | None = None,
        cache: KeyValueCache | None = None,
        horizon: int | None = None,
    ) -> Tensor:
        """Float32 logits (rows, width, codebook_size) for `slots` (rows, width), by default all N.

        `tokens` and `cell_mask` are (rows, G, G), with the same number of consecutive rows for each image of `context`.
        Earlier slots come from `cache`, which also stores these. `horizon`, a bound above every slot, saves reading
        the cache's unused end.
        """
        return self(tokens, cell_mask, context, slots, cache, horizon, stage="decode")

    def new_cache(self, context: Context, rows: int, max_width: int) -> KeyValueCache:
        """An empty cache for passes of up to `max_width` consecutive slots."""
        cells, like = context.grid_side**2, context.keys_values[0]
        reach = self.radius * (context.grid_side + 1)
        # A multiple of 16, or CUDA's attention pads the bias in every layer.
        capacities = cells, min(cells, -(-(1 + reach + max_width) // 16) * 16)
        return KeyValueCache(
            [like.new_zeros(rows, like.shape[1], capacities[nearby], HEAD_DIM) for nearby in self.is_nearby],
            [Ring(torch.full((rows, capacity), cells, device=like.device)) for capacity in capacities],
            max_width,
        )

    def _as_stored(self) -> Self:
        if not any(hasattr(layer, "base_layer") for layer in self.modules()):
            return self
        from .adapters import merged_weights  # needs peft

        with torch.device("meta"):
            plain = self.from_config(self.config)
        plain.load_state_dict(merged_weights(self), assign=True)
        return plain

    def _both(
        self, tokens: Tensor, cell_mask: Tensor, pixels: Tensor, text_states: Tensor, corner: Tensor | None = None
    ) -> Tensor:
        return self._decode(tokens, cell_mask, self._encode(tokens, cell_mask, pixels, text_states, corner))

    def _encode(
        self, tokens: Tensor, cell_mask: Tensor, pixels: Tensor, text_states: Tensor, corner: Tensor | None = None
    ) -> Context:
        side, ratio = tokens.shape[-1], self.cells_a_patch
        if corner is None:
            corner = tokens.new_full((len(tokens), 2), (self.config.grid_size - side) // ratio // 2)
        places = self.cell_positions.square(corner * ratio, side)
        positions = self.cell_positions(places)
        stand_in = self.mask_embedding + positions if self.aligned else self.mask_embedding
        embedded = self._embed_tokens(tokens.flatten(1)) + positions
        token_view = torch.where(cell_mask.flatten(1)[..., None], stand_in, embedded)
        for block in self.token_encoder:
            token_view = self._run_layer(block, token_view)

        patches = self.patch_embedding(pixels)
        batch, dim, patch_side, _ = patches.shape
        # The published weights were trained with channels and positions scrambled by this reshape.
        patch_view = patches.flatten(2).mT if self.aligned else patches.reshape(batch, -1, dim)
        patch_view = patch_view + self.patch_positions(self.patch_positions.square(corner, patch_side))
        for block in self.patch_encoder:
            patch_view = self._run_layer(block, patch_view)

        texts = self.text_projection(text_states if text_states.ndim == 4 else text_states[:, None])
        memory = torch.cat([token_view, patch_view, texts.flatten(1, 2)], dim=1)
        keys_values = [split_heads(project(memory)).contiguous() for project in self.memory_to_kv]

        text_bias = slot_hints = None
        if texts.shape[1] > 1:
            own_text = torch.eye(texts.shape[1], dtype=torch.bool, device=tokens.device)
            visible = own_text.repeat_interleave(texts.shape[2], dim=1)
            text_bias = F.pad(_as_bias(visible, keys_values[0].dtype), (memory.shape[1] - visible.shape[1], 0))
        if self.aligned:
            cells = torch.arange(side**2, device=tokens.device)
            patch_of_cell = cells // side // ratio * patch_side + cells % side // ratio
            slot_hints = (token_view + patch_view[:, patch_of_cell])[:, None] + texts.mean(2, keepdim=True)
        return Context(memory, keys_values, text_bias, slot_hints, places)

    def _decode(
        self,
        tokens: Tensor,
        cell_mask: Tensor,
        context: Context,
        slots: Tensor | None = None,
        cache: KeyValueCache | None = None,
        horizon: int | None = None,
        layer_outputs: list[Tensor] | None = None,  # gains each layer's (rows, width, dim), for losses on them
    ) -> Tensor:
        side = tokens.shape[-1]
        if slots is None:
            slots = torch.arange(side**2, device=tokens.device).expand(len(tokens), -1)
        reads_token, offsets = self._slot_offsets(cell_mask, slots, context)
        embedded = self._embed_tokens(tokens.flatten(1).gather(1, (slots - 1).clamp(min=0)))
        hidden = offsets + embedded * reads_token[..., None]
        dtype = context.keys_values[0].dtype

        biases: list[Tensor | None]  # for the full layers, then the nearby ones
        caches: list[LayerCache | None]
        if cache is None:
            biases = [None, self._slot_bias(slots[:1], slots[:1], side, True, dtype)]
            caches = [None] * len(self.decoder)
        else:
            if slots.shape[1] > cache.max_width:
                raise ValueError(f"This cache takes {cache.max_width} slots a pass, not {slots.shape[1]}.")
            positions = [ring.place(slots) for ring in cache.rings]
            biases = [
                self._slot_bias(slots, ring.held[:, :horizon], side, nearby, dtype)
                for ring, nearby in zip(cache.rings, (False, True), strict=True)
            ]
            caches = [
                LayerCache(stored[:, :, :horizon], positions[int(nearby)])
                for stored, nearby in zip(cache.layers, self.is_nearby, strict=True)
            ]

        memory_bias = None
        if context.text_bias is not None:
            repeats = len(tokens) // len(context.memory) // len(context.text_bias)
            memory_bias = context.text_bias[:, None].repeat(repeats, slots.shape[1], 1).flatten(0, 1)

        for block, nearby, stored, memory in zip(
            self.decoder, self.is_nearby, caches, context.keys_values, strict=True
        ):
            hidden = self._run_layer(block, hidden, biases[int(nearby)], stored, memory, memory_bias)
            if layer_outputs is not None:
                layer_outputs.append(hidden)
        return self.to_logits(self.norm_out(hidden)).float()

    def _embed_tokens(self, tokens: Tensor) -> Tensor:
        return self.token_projection(self.token_embedding(tokens))

    def _slot_offsets(self, cell_mask: Tensor, slots: Tensor, context: Context) -> tuple[Tensor, Tensor]:
        """Whether each of `slots` (rows, width) reads its cell's token, and the rest of its embedding (.., dim)."""
        held = (slots - 1).clamp(min=0)
        rows = torch.arange(len(slots), device=slots.device)[:, None]
        images = rows // (len(slots) // len(context.places))
        reads_token, offsets = slots > 0, self.cell_positions(context.places[images, held])
        if not self.aligned:
            reads_token = reads_token & cell_mask.flatten(1).gather(1, held)
            offsets = torch.where(reads_token[..., None], offsets, self.mask_embedding)
        offsets = torch.where(slots[..., None] == 0, self.start_embedding, offsets)
        if context.slot_hints is None:
            return reads_token, offsets
        return reads_token, offsets + context.slot_hints[images, rows % context.slot_hints.shape[1], slots]

    def _slot_inputs(self, cell_mask: Tensor, context: Context) -> SlotInputs:
        slots = torch.arange(context.grid_side**2, device=cell_mask.device).repeat(len(cell_mask), 1)
        codes = self._embed_tokens(torch.arange(self.config.codebook_size, device=cell_mask.device))
        return SlotInputs(codes, *self._slot_offsets(cell_mask, slots, context))

    def _slot_bias(self, slots: Tensor, key_slots: Tensor, side: int, nearby: bool, dtype: torch.dtype) -> Tensor:
        """Which of `key_slots` (rows, keys) each of `slots` (rows, width) sees, as (rows, 1, width, keys)."""
        own, other = slots[:, None, :, None] - 1, key_slots[:, None, None, :] - 1  # the cells that they hold
        visible = other <= own
        if nearby:
            rows_near = own // side - other // side <= self.radius
            columns_near = (own % side - other % side).abs() <= self.radius
            visible = visible & (rows_near & columns_near | (other < 0))
        return _as_bias(visible, dtype)


def _as_bias(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """Attention would convert a bool mask again in every layer."""
    return torch.where(visible, 0.0, -torch.inf).to(dtype)


def hole_loss(logits: Tensor, tokens: Tensor, cell_mask: Tensor) -> Tensor:
    """The training loss: mean cross-entropy of `logits` (B, N, codebook_size) over the hole cells of `tokens`."""
    losses = F.cross_entropy(logits.flatten(0, 1), tokens.flatten(), reduction="none")
    return (losses * cell_mask.flatten()).sum() / cell_mask.sum().clamp(min=1)
