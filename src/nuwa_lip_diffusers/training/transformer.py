"""Training MP-S2S and its text tower on the tokens of a frozen DF-VQGAN."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model_state_dict
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import CLIPTextModel

from ..models import Encoding, MPS2SModel, blank, hole_loss, shrink_mask
from ..pipeline import NuwaLipInpaintPipeline
from ..pipeline.prompts import tokenize
from ..sampling.cuda.graphs import release_graphs
from .lineage import Lineage
from .recipes import Recipe
from .samples import Batch
from .task import TrainingTask

LORA_TARGETS = r".*\.(to_qkv|to_q|to_out|to_inner)|memory_to_kv\.\d+|text_projection"


class TransformerNetwork(nn.Module):
    _no_split_modules = MPS2SModel._no_split_modules  # the units that FSDP shards

    def __init__(self, transformer: MPS2SModel, text_encoder: CLIPTextModel, hint_weight: float) -> None:
        super().__init__()
        self.transformer, self.text_encoder = transformer, text_encoder
        self.hint_weight = hint_weight if transformer.config.slot_layout == "aligned" else 0.0
        if self.hint_weight:
            # Predicts each cell's code and mean colour from its hint alone. Zero, so that it starts by doing no harm.
            self.hint_head = nn.Linear(transformer.config.dim, transformer.config.codebook_size + 3)
            nn.init.zeros_(self.hint_head.weight)

    def forward(self, batch: Batch, inputs: Tensor, targets: Tensor, cell_mask: Tensor) -> dict[str, Tensor]:
        """Means over the hole cells. `inputs` (B, G, G) are the `targets` with some of the hole's made random."""
        text_states = self.text_encoder(batch.text_ids).last_hidden_state
        pixels = batch.pixels
        seen = blank(pixels, batch.mask).to(text_states.dtype)
        context = self.transformer(inputs, cell_mask, seen, text_states, stage="encode")
        loss = hole_loss(self.transformer(inputs, cell_mask, context, stage="decode"), targets, cell_mask)
        if context.slot_hints is None or not (self.hint_weight and self.training):
            return {"objective": loss, "loss": loss}
        guesses = self.hint_head(context.slot_hints[:, 0]).float()
        colours = F.adaptive_avg_pool2d(pixels, targets.shape[-1]).flatten(2).mT
        colour_errors = (guesses[..., -3:] - colours).square().sum(-1) * cell_mask.flatten(1)
        hint = hole_loss(guesses[..., :-3], targets, cell_mask) + colour_errors.sum() / cell_mask.sum().clamp(min=1)
        return {"objective": loss + self.hint_weight * hint, "loss": loss, "hint": hint}


class TransformerTask(TrainingTask):
    kind = "transformer"

    def __init__(self, pipeline: NuwaLipInpaintPipeline, recipe: Recipe, lineage: Lineage) -> None:
        self.pipeline, self.recipe, self.lineage = pipeline, recipe, lineage
        self.side = pipeline.transformer.config.image_size
        self.tokenize = partial(tokenize, pipeline.tokenizer, config=pipeline.text_encoder.config, warn=False)
        self.encode: Callable[..., Encoding] = pipeline.vqvae.requires_grad_(False).eval()
        self.network = TransformerNetwork(pipeline.transformer, pipeline.text_encoder, recipe.hint_weight)
        self.network.requires_grad_(not recipe.lora_rank)
        if rank := recipe.lora_rank:
            pipeline.transformer.add_adapter(LoraConfig(r=rank, lora_alpha=rank, target_modules=LORA_TARGETS))
        pipeline.set_progress_bar_config(disable=True)

    def prepare(self, network: nn.Module, device: torch.device, checkpointing: bool, compiled: bool) -> None:
        assert isinstance(network, TransformerNetwork)
        self.pipeline.vqvae.to(device)
        if checkpointing:
            network.transformer.enable_gradient_checkpointing()
        if compiled:
            network.compile(dynamic=False)
            self.encode = torch.compile(self.pipeline.vqvae, dynamic=False)

    def units(self, batch: Batch) -> Tensor:
        return shrink_mask(batch.mask, self.pipeline.vqvae.cell_size).sum()

    def losses(self, network: nn.Module, batch: Batch, progress: float) -> dict[str, Tensor]:
        with torch.no_grad():
            encode = self.encode if network.training else self.pipeline.vqvae
            encoding = encode(batch.pixels, batch.mask, stage="encode")
        targets, cell_mask = encoding.tokens, encoding.cell_mask
        inputs = self._with_noise(targets, cell_mask, batch.seed, progress) if network.training else targets
        return {name: mean * cell_mask.sum() for name, mean in network(batch, inputs, targets, cell_mask).items()}

    def finish_step(self, network: nn.Module, step: int) -> None:
        """Everything here learns by gradients."""

    def fill(self, batch: Batch) -> list[Tensor]:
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
        return [filled[0] * 2 - 1]

    def save(self, folder: Path, facts: Mapping[str, str]) -> None:
        pipeline = self.pipeline.to("cpu")
        if self.recipe.lora_rank:
            if self.lineage.base_model:  # the adapter records it, and the pipeline knows only the cache's folder
                pipeline.register_to_config(_name_or_path=self.lineage.base_model)
            pipeline.save_lora_weights(folder, get_peft_model_state_dict(pipeline.transformer))
        pipeline.provenance = self.lineage.provenance
        pipeline.register_to_config(card=self.lineage.provenance.facts)
        pipeline.mark_fine_tuned(self.lineage.base_model, summary=self.lineage.summary, **facts)
        pipeline.save_pretrained(folder)
        self.lineage.copy_vqgan_card(folder / "vqvae")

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
