"""MP-S2S and its text tower as one module that gives the losses, with the heads that only training needs."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import CLIPTextModel

from ..models import MPS2SModel, blank, hole_loss
from .recipes import Recipe
from .samples import Batch

FEATURE_COMPONENTS = 96
KNOWN_CELL_WEIGHT = 0.3  # in the feature losses


class FeatureHeads(nn.Module):
    """Tell each cell's DINOv2 feature from the middle of the decoder and from the hints.

    The token loss measures texture. These losses make the model decide early which part of which thing a cell shows.
    """

    mean: Tensor  # (width,)
    components: Tensor  # (width, FEATURE_COMPONENTS)

    def __init__(self, dim: int, features: Tensor) -> None:
        """`features` (count, width) are a sample, for their principal components."""
        super().__init__()
        self.heads = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, 2 * dim), nn.GELU(), nn.Linear(2 * dim, FEATURE_COMPONENTS))
            for _ in range(2)
        )
        strongest = torch.linalg.eigh(features.double().T.cov()).eigenvectors.flip(1)[:, :FEATURE_COMPONENTS]
        self.register_buffer("mean", features.mean(0))
        self.register_buffer("components", F.pad(strongest.float(), (0, FEATURE_COMPONENTS - strongest.shape[1])))

    def forward(self, states: list[Tensor], features: Tensor, cell_mask: Tensor) -> Tensor:
        """For both `states` (B, N, dim), the sum over the samples of their mean cosine distance times their hole cells.

        That is the scale of the token loss, however a step is divided.
        """
        targets = ((features - self.mean) @ self.components).movedim(-1, 1)
        targets = F.interpolate(targets.float(), cell_mask.shape[1:], mode="bilinear").flatten(2).mT
        weights = torch.where(cell_mask, 1, KNOWN_CELL_WEIGHT).flatten(1)
        weights = weights * cell_mask.sum((1, 2))[:, None] / weights.sum(1, keepdim=True)
        guesses = torch.stack([head(state).float() for head, state in zip(self.heads, states, strict=True)])
        return ((1 - F.cosine_similarity(guesses, targets, dim=-1)) * weights).sum((1, 2))


class TransformerNetwork(nn.Module):
    _no_split_modules = MPS2SModel._no_split_modules  # the units that FSDP shards

    def __init__(self, transformer: MPS2SModel, text_encoder: CLIPTextModel, recipe: Recipe) -> None:
        super().__init__()
        self.transformer, self.text_encoder = transformer, text_encoder
        self.feature_heads: FeatureHeads | None = None
        self.hint_head: nn.Linear | None = None
        if recipe.hint_weight and transformer.aligned:
            # Predicts each cell's code and mean colour from its hint alone. Zero, so that it starts by doing no harm.
            self.hint_head = nn.Linear(transformer.config.dim, transformer.config.codebook_size + 3)
            nn.init.zeros_(self.hint_head.weight)

    def forward(self, batch: Batch, inputs: Tensor, cell_mask: Tensor, corner: Tensor | None) -> dict[str, Tensor]:
        """Sums over the hole cells. `inputs` (B, G, G) are the batch's tokens with some of the hole's made random."""
        assert batch.tokens is not None
        text_states = self.text_encoder(batch.text_ids).last_hidden_state
        pixels, cells = batch.pixels, cell_mask.sum()
        seen = blank(pixels, batch.mask).to(text_states.dtype)
        context = self.transformer(inputs, cell_mask, seen, text_states, corner, stage="encode")
        states: list[Tensor] = []
        logits = self.transformer(inputs, cell_mask, context, layer_outputs=states, stage="decode")
        losses = {"loss": hole_loss(logits, batch.tokens, cell_mask) * cells}
        if context.slot_hints is None or not self.training:
            return losses
        hints = context.slot_hints[:, 0]
        if self.feature_heads is not None:
            distances = self.feature_heads([states[(len(states) - 1) // 2], hints], batch.features, cell_mask)
            losses["decoder_features"], losses["hint_features"] = distances
        if self.hint_head is not None:
            guesses = self.hint_head(hints).float()
            colours = F.adaptive_avg_pool2d(pixels, cell_mask.shape[-1]).flatten(2).mT
            colour_errors = (guesses[..., -3:] - colours).square().sum(-1) * cell_mask.flatten(1)
            losses["hint"] = hole_loss(guesses[..., :-3], batch.tokens, cell_mask) * cells + colour_errors.sum()
        return losses
