"""Training MP-S2S and its text tower on the tokens of a frozen DF-VQGAN."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model_state_dict
from torch import Tensor, nn

from ..models import Encoding, shrink_mask, to_pictures
from ..photos.geometry import box_around
from ..pipeline import NuwaLipInpaintPipeline
from ..pipeline.prompts import tokenize
from ..sampling.cuda.graphs import release_graphs
from .labelling import Labeller
from .lineage import Lineage
from .network import FeatureHeads, TransformerNetwork
from .recipes import Recipe
from .samples import Batch
from .selection import Selection
from .task import TrainingTask

LORA_TARGETS = r".*\.(to_qkv|to_q|to_out|to_inner)|memory_to_kv\.\d+|text_projection"
# By the end of a recipe's ending:
SIZE_SHIFT = 0.3  # full-size samples weigh this much more, and small ones this much less
FEATURE_FADE = 0.7  # the feature losses have lost this share of their weight


class TransformerTask(TrainingTask):
    kind = "transformer"
    network: TransformerNetwork

    def __init__(self, pipeline: NuwaLipInpaintPipeline, recipe: Recipe, lineage: Lineage) -> None:
        self.pipeline, self.recipe, self.lineage = pipeline, recipe, lineage
        self.side = pipeline.transformer.config.image_size
        self.tokenize = partial(tokenize, pipeline.tokenizer, config=pipeline.text_encoder.config, warn=False)
        self.labeller = Labeller(recipe, self.tokenize)
        self.encode: Callable[..., Encoding] = pipeline.vqvae.requires_grad_(False).eval()
        self.network = TransformerNetwork(pipeline.transformer, pipeline.text_encoder, recipe)
        if (rank := recipe.lora_rank) and not hasattr(pipeline.transformer, "peft_config"):
            pipeline.transformer.add_adapter(LoraConfig(r=rank, lora_alpha=rank, target_modules=LORA_TARGETS))
        for name, weight in self.network.named_parameters():
            weight.requires_grad_("lora_" in name or not recipe.lora_rank)
        pipeline.set_progress_bar_config(disable=True)

    @property
    def small_window(self) -> int | None:
        """The side of the smaller samples, if there are any. The finished model may then be used at that size too."""
        return self.side // 2 if self.recipe.full_size_every > 1 else None

    def with_recipe(self, recipe: Recipe) -> "TransformerTask":
        return type(self)(self.pipeline, recipe, self.lineage)

    def begin(self, photos: Selection, watched: Batch, device: torch.device) -> Batch:
        if not self.recipe.paired:
            return watched
        parts = (self.labeller(part.to(device), self.side, augment=False) for part in watched.split(32))
        watched = Batch.join([part.to(torch.device("cpu")) for part in parts])
        if any(self.recipe.feature_weights) and self.pipeline.transformer.aligned:
            assert watched.features is not None
            torch.manual_seed(self.recipe.seed)
            dim = self.pipeline.transformer.config.dim
            self.network.feature_heads = FeatureHeads(dim, watched.features.flatten(0, 2))
        return watched._replace(features=None)

    def label(self, batch: Batch) -> list[Batch]:
        if not self.recipe.paired:
            return [batch]
        rows: dict[int, list[int]] = {self.side // 2: [], self.side: []}
        for row, note in enumerate(batch.notes):
            rows[self.side // 2 if note.number % self.recipe.full_size_every else self.side].append(row)
        parts = ((side, part) for side in rows for part in batch.take(rows[side]).split(self.recipe.batch_size))
        return [self._with_tokens(self.labeller(part, side), self.encode) for side, part in parts]

    def prepare(self, network: nn.Module, device: torch.device, checkpointing: bool, compiled: bool) -> None:
        assert isinstance(network, TransformerNetwork)
        self.pipeline.vqvae.to(device)
        if checkpointing:
            network.transformer.enable_gradient_checkpointing()
        if compiled:
            network.compile(dynamic=False)
            self.encode = torch.compile(self.pipeline.vqvae, dynamic=False)

    def units(self, batch: Batch) -> Tensor:
        return self._cell_mask(batch).sum()

    def losses(self, network: nn.Module, batch: Batch, progress: float) -> dict[str, Tensor]:
        recipe, cell_mask, is_small = self.recipe, self._cell_mask(batch), batch.mask.shape[-1] < self.side
        batch = self._with_tokens(batch, self.encode if network.training else self.pipeline.vqvae)
        assert batch.tokens is not None
        inputs = self._with_noise(batch.tokens, cell_mask, batch.seed, progress) if network.training else batch.tokens
        losses = network(batch._replace(notes=()), inputs, cell_mask, self._corner(batch.seed) if is_small else None)

        ending = recipe.ending(progress)
        decoder, hints = (weight * (1 - FEATURE_FADE * ending) for weight in recipe.feature_weights)
        weights = {"loss": 1.0, "hint": recipe.hint_weight, "decoder_features": decoder, "hint_features": hints}
        share = 1 + SIZE_SHIFT * ending * (-1 if is_small else 1)
        return losses | {"objective": share * sum(weights[name] * loss for name, loss in losses.items())}

    def finish_step(self, network: nn.Module, step: int) -> None:
        """Everything here learns by gradients."""

    def fill(self, batch: Batch) -> dict[str, Tensor]:
        self.pipeline.to(batch.photos.device)
        states = self.pipeline.text_encoder(batch.text_ids).last_hidden_state
        filled = self.pipeline(
            list(batch.photos.cpu().numpy()),
            list(batch.mask.cpu().numpy()),
            prompt_embeds=states,
            padding_mask_crop=self.side,
            detail=False,  # a sheet shows what the model has learnt
            generator=torch.Generator().manual_seed(0),
            output_type="pt",
        )
        release_graphs(self.pipeline.transformer)
        return {"fill": filled[0].to(batch.photos.device) * 2 - 1}

    def likeness(self, batch: Batch, rows: Mapping[str, Tensor]) -> float | None:
        """The mean cosine of DINOv2's class tokens for a hole's box, filled and true, over the holes with a prompt."""
        if not (self.recipe.paired or self.recipe.subject):
            return None
        chosen = [row for row, note in enumerate(batch.notes) if note.prompt] or range(len(batch.notes))
        boxes = {row: box_around(batch.mask[row].cpu().numpy(), 0).slices for row in chosen}
        made, true = (
            self.labeller.dino([pictures[row][box] for row, box in boxes.items()]).whole
            for pictures in (to_pictures(rows["fill"]), batch.photos)
        )
        return (made * true).sum(1).mean().item()

    def save(self, folder: Path, facts: Mapping[str, str]) -> None:
        pipeline = self.pipeline.to("cpu")
        if self.recipe.lora_rank:
            if self.lineage.base_model:  # the adapter records it, and the pipeline knows only the cache's folder
                pipeline.register_to_config(_name_or_path=self.lineage.base_model)
            pipeline.save_lora_weights(folder, get_peft_model_state_dict(pipeline.transformer))
        if self.small_window != (prompting := pipeline.config.prompting or {}).get("small_window"):
            pipeline.register_to_config(prompting=prompting | {"small_window": self.small_window})
        pipeline.provenance = self.lineage.provenance
        pipeline.register_to_config(card=self.lineage.provenance.facts)
        pipeline.mark_fine_tuned(self.lineage.base_model, summary=self.lineage.summary, **facts)
        pipeline.save_pretrained(folder)
        self.lineage.copy_vqgan_card(folder / "vqvae")

    def _cell_mask(self, batch: Batch) -> Tensor:
        return shrink_mask(batch.mask, self.pipeline.vqvae.cell_size)

    @torch.no_grad()
    def _with_tokens(self, batch: Batch, encode: Callable[..., Encoding]) -> Batch:
        if batch.tokens is not None:
            return batch
        return batch._replace(tokens=encode(batch.pixels, batch.mask, stage="encode").tokens)

    def _corner(self, seed: Tensor) -> Tensor:
        """(B, 2): where in the frame each small sample lies, in patches."""
        places = self.side // 2 // self.pipeline.transformer.config.patch_size + 1
        return torch.stack([seed // 1024 % places, seed // 1024 // places % places], 1)

    def _with_noise(self, tokens: Tensor, cell_mask: Tensor, seed: Tensor, progress: float) -> Tensor:
        """A model that has seen wrong tokens recovers from its own. Each sample has a rate between 0 and the most."""
        first, last = self.recipe.token_noise
        if not (most := first + progress * (last - first)):
            return tokens
        # A hash of the sample's seed and the cell, so that the noise does not depend on the batch around it.
        cells = torch.arange(tokens[0].numel(), device=tokens.device).view_as(tokens[0])
        random = seed[:, None, None] + cells
        for _ in range(3):
            random = (random ^ random >> 15) * 0x2C1B3C6D % 2**31
        rate = most * (seed % 1024 / 1024)[:, None, None]
        replaced = cell_mask & (random / 2**31 < rate)
        return torch.where(replaced, random % self.pipeline.transformer.config.codebook_size, tokens)
