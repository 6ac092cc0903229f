"""Where a run starts: a preset's fresh weights, or those of a stored model."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from torch import nn
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

from .. import STARTER
from ..hub.cards import Provenance
from ..hub.open_clip import load_open_clip
from ..models import DFVQGANModel, MPS2SModel
from ..models.lpips import load_lpips
from ..pipeline import NuwaLipInpaintPipeline
from ..pipeline.loading import locate_model
from .lineage import FRESH, Lineage
from .recipes import Recipe
from .subject import SubjectTask
from .transformer import TransformerTask
from .vqgan import VQGANTask

SIDE = 256
SHALLOW_LAYERS, DEEP_LAYER_SCALE = 18, 1e-5  # decoder layers beyond these begin by doing almost nothing, as published


@dataclass(frozen=True)
class Stored:
    """A pipeline, or a lone DF-VQGAN."""

    folder: Path
    hub_id: str | None

    @classmethod
    def find(cls, name: str) -> "Stored":
        location = locate_model(name)
        found = cls(Path(location), None) if Path(location).is_dir() else cls(_download(location), location)
        holder = NuwaLipInpaintPipeline if found.is_pipeline else DFVQGANModel
        if holder.load_config(found.folder).get("_class_name") != holder.__name__:
            raise ValueError(f"{name} is neither a NÜWA-LIP pipeline nor a DF-VQGAN")
        return found

    @property
    def is_pipeline(self) -> bool:
        return (self.folder / NuwaLipInpaintPipeline.config_name).is_file()

    def load_vqvae(self) -> DFVQGANModel:
        vqvae = DFVQGANModel.from_pretrained(self.folder / "vqvae" if self.is_pipeline else self.folder).float()
        vqvae.register_to_config(codebook_id=vqvae.config.codebook_id or vqvae.fingerprint())
        return vqvae

    def lineage(self, summary: str, *weights: nn.Module) -> Lineage:
        identity, name = _identify(*weights), f"`{self.hub_id or self.folder.resolve().name}`"
        name = "the starter of nuwa-lip-diffusers" if self.folder.samefile(STARTER) else name
        return Lineage(
            summary, identity, Provenance.read(str(self.folder)), self.hub_id, f"{name} (weights {identity})"
        )


def start_vqgan(recipe: Recipe, preset: str, model: str | None = None) -> VQGANTask:
    """From `model`; without one, from the starter for the preset `fine-tune` and else from scratch."""
    torch.manual_seed(recipe.seed)
    if model is None and preset != "fine-tune":
        vqvae = DFVQGANModel(**_starter_config(DFVQGANModel, "vqvae") if preset == "starter" else {})
        lineage = Lineage(f"A DF-VQGAN trained from scratch with the `{preset}` preset.", preset)
        return VQGANTask(vqvae, load_lpips(), SIDE, recipe, lineage, trained=False)
    stored = Stored.find(model or STARTER)
    vqvae = stored.load_vqvae()
    side = MPS2SModel.load_config(stored.folder / "transformer")["image_size"] if stored.is_pipeline else SIDE
    return VQGANTask(vqvae, load_lpips(), side, recipe, stored.lineage("A fine-tuned DF-VQGAN.", vqvae), trained=True)


def start_transformer(
    recipe: Recipe, preset: str, model: str | None = None, vqvae: str | None = None
) -> TransformerTask:
    """As `start_vqgan`. `vqvae` names the DF-VQGAN to train for, by default that of `model` or of the starter."""
    torch.manual_seed(recipe.seed)
    tokens_from = Stored.find(vqvae) if vqvae else None
    if model is None and preset != "fine-tune":
        if recipe.lora_rank:
            raise ValueError("LoRA adapts a trained model: name one with --model, or leave out --preset")
        if tokens_from is None and preset == "paper":
            raise ValueError("the paper preset needs --vqvae: train one with `nuwa-lip train vqgan --preset paper`")
        tokens_from = tokens_from or Stored.find(STARTER)
        pipeline = _new_pipeline(preset, tokens_from.load_vqvae())
        summary = f"A text-guided inpainting model: MP-S2S trained from scratch with the `{preset}` preset."
        lineage = tokens_from.lineage(summary, pipeline.vqvae)
        lineage = replace(lineage, identity=f"{preset} {lineage.identity}", base_name=FRESH, from_scratch=True)
        has_starters_shape = preset == "starter"
    else:
        stored = Stored.find(model or STARTER)
        if not stored.is_pipeline:
            raise ValueError(
                f"{model} is a lone DF-VQGAN: pass it as --vqvae, with a --preset or a pipeline as --model"
            )
        pipeline = NuwaLipInpaintPipeline.from_pretrained(stored.folder)
        if tokens_from is not None:
            _swap_vqvae(pipeline, tokens_from.load_vqvae(), recipe)
        if preset == "fine-tune" and not (pipeline.config.prompting or {}).get("small_window"):
            recipe = replace(recipe, full_size_every=1)  # a short run could not teach it small windows
        summary = "A fine-tuned text-guided inpainting model."
        lineage = stored.lineage(summary, pipeline.vqvae, pipeline.transformer, pipeline.text_encoder)
        lineage = replace(lineage, swapped_vqvae=tokens_from is not None)
        has_starters_shape = stored.folder.samefile(STARTER)
    if tokens_from is not None and not tokens_from.is_pipeline:
        summary += " Its DF-VQGAN has a card and terms of its own, in `vqvae/`."
        lineage = replace(lineage, summary=summary, vqvae_folder=tokens_from.folder)
    task = SubjectTask if recipe.subject else TransformerTask
    return task(pipeline, recipe, replace(lineage, has_starters_shape=has_starters_shape))


def _download(repo_id: str) -> Path:
    try:
        return Path(snapshot_download(repo_id, ignore_patterns=["*.bin", "*.pt", "*.pth"]))
    except (OSError, ValueError) as error:
        raise OSError(f"{repo_id} is neither a folder here nor a model that the Hub serves: {error}") from error


def _swap_vqvae(pipeline: NuwaLipInpaintPipeline, vqvae: DFVQGANModel, recipe: Recipe) -> None:
    """The transformer learns the new tokens from where it stands, so most of them must still mean the same."""
    old = pipeline.vqvae
    codes, old_codes = vqvae.quantizer.codebook, old.quantizer.codebook
    same_shape = (codes.shape, vqvae.cell_size) == (old_codes.shape, old.cell_size)
    if not same_shape or (torch.cdist(codes, old_codes).argmin(1) == torch.arange(len(codes))).float().mean() < 0.5:
        raise ValueError("the tokens of --vqvae are unrelated to this transformer's: use a --preset without --model")
    if recipe.lora_rank and vqvae.fingerprint() != old.fingerprint():
        raise ValueError("a LoRA for other tokens would not fit its base model: leave out --vqvae or --lora-rank")
    pipeline.transformer.register_to_config(codebook_id=vqvae.config.codebook_id)
    pipeline.register_modules(vqvae=vqvae)


def _new_pipeline(preset: str, vqvae: DFVQGANModel) -> NuwaLipInpaintPipeline:
    config: dict[str, Any] = {}
    defaults: dict[str, Any] = {}
    if preset == "paper":
        clip, tokenizer = load_open_clip()
        text_encoder = CLIPTextModel(clip.config.text_config)
        text_encoder.load_state_dict(clip.text_model.state_dict())
    else:
        tokenizer = CLIPTokenizer.from_pretrained(STARTER, subfolder="tokenizer")
        text_encoder = CLIPTextModel(CLIPTextConfig.from_pretrained(STARTER, subfolder="text_encoder")).float()
        config = _starter_config(MPS2SModel, "transformer")
        defaults = NuwaLipInpaintPipeline.defaults_in(NuwaLipInpaintPipeline.load_config(STARTER))
    config |= {name: vqvae.config[name] for name in ("codebook_size", "codebook_dim", "codebook_id")}
    transformer = MPS2SModel(**config | {"grid_size": SIDE // vqvae.cell_size})
    _give_head_start(transformer, vqvae)
    for name, weight in transformer.decoder[SHALLOW_LAYERS:].named_parameters():
        if name.endswith(".scale"):
            nn.init.constant_(weight, DEEP_LAYER_SCALE)
    return NuwaLipInpaintPipeline(vqvae, transformer, text_encoder, tokenizer, **defaults)


@torch.no_grad()
def _give_head_start(transformer: MPS2SModel, vqvae: DFVQGANModel) -> None:
    """Similar codes start with similar embeddings, and attention starts by looking at what is similar."""
    codebook = vqvae.quantizer.codebook
    transformer.token_embedding.weight.copy_((codebook - codebook.mean(0)) / codebook.std(0).clamp(min=1e-6))
    for name, weight in transformer.named_parameters():
        if name.endswith("to_qkv.weight"):
            queries, keys, _ = weight.chunk(3)
            keys.copy_(queries)


def _starter_config(model_class: type[DFVQGANModel | MPS2SModel], part: str) -> dict[str, Any]:
    config = model_class.load_config(Path(STARTER, part))
    return {name: value for name, value in config.items() if not name.startswith("_") and name != "codebook_id"}


def _identify(*models: nn.Module) -> str:
    """A hash of the start of every weight."""
    starts = [weight.flatten()[:64].float() for model in models for weight in model.state_dict().values()]
    return hashlib.sha256(torch.cat(starts).numpy().tobytes()).hexdigest()[:16]
