"""Whether a LoRA belongs to a transformer. diffusers would only warn of another model's, or not notice at all."""

from pathlib import Path
from typing import TypedDict

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional as F

from .. import STARTER
from ..models import MPS2SModel
from .lora_files import LoraWeights

BASE_KEY = "base_model"
MIN_LIKENESS = 0.7  # a cosine; unrelated models are within 0.5 of zero, and a fine-tune is near 1
GET_FIRST_STARTER = (
    "Get that starter with `git worktree add ../nuwa-lip-0.2.0 2dc5433` in a clone of this project; "
    "it is then the folder ../nuwa-lip-0.2.0/src/nuwa_lip_diffusers/starter"
)


class Base(TypedDict):
    """What a LoRA's file records of its transformer."""

    name: str | None  # a Hub id or the starter's release, never a local path
    codebook_id: str | None
    sample: list[float] | None  # unlike a hash, it survives a change of precision and some fine-tuning


def describe_base(transformer: MPS2SModel, name: str | None) -> Base:
    sample = _sample(transformer.mask_embedding).tolist() if transformer.has_weights_at_hand() else None
    return Base(name=name, codebook_id=transformer.config.codebook_id, sample=sample)


def require_fit(weights: LoraWeights, transformer: MPS2SModel, prefix: str) -> None:
    if not weights:
        raise ValueError("The LoRA has no weights.")
    own, base = describe_base(transformer, None), weights.entry(BASE_KEY)
    misfit = _misplaced_weight(weights, transformer, prefix)
    if base:
        misfit = misfit or _difference(base, own)
        remedy = " Load it into the model that it was trained on" + (f": {base['name']}." if base["name"] else ".")
    elif prefix and "format" in weights.header and BASE_KEY not in weights.header and _is_the_starter(own):
        misfit = misfit or "it is older than this starter"
        remedy = (
            " If it is for the starter of release 0.2.0, load the merged pipeline that `nuwa-lip train` wrote beside "
            f"it, or load it into that starter. {GET_FIRST_STARTER}."
        )
    else:
        remedy = ""
    if misfit:
        raise ValueError(f"This LoRA was not made for this transformer: {misfit}.{remedy}")


def _misplaced_weight(weights: LoraWeights, transformer: MPS2SModel, prefix: str) -> str | None:
    layers = {prefix + name: layer for name, layer in transformer.named_modules()}
    sizes = {"A.weight": ("in_features", 1), "B.weight": ("out_features", 0)}
    for key, weight in weights.items():
        name, _, part = key.partition(".lora_")
        layer = layers.get(name) if part else None
        size, axis = sizes.get(part, ("", 0))
        if layer is None or getattr(layer, size, weight.shape[axis]) != weight.shape[axis]:
            return f"{key} has no place in it"
    return None


def _difference(base: dict, own: Base) -> str | None:
    if len({base["codebook_id"], own["codebook_id"]} - {None}) > 1:
        return "its base was trained on the tokens of another DF-VQGAN"
    if base["sample"] and own["sample"] and not _alike(torch.tensor(base["sample"]), torch.tensor(own["sample"])):
        return "its base has the same shape, but unrelated weights"
    return None


def _is_the_starter(own: Base) -> bool:
    with safe_open(Path(STARTER, "transformer", "diffusion_pytorch_model.safetensors"), "pt") as file:
        starter = _sample(file.get_tensor("mask_embedding"))
    # Close enough for bfloat16, and too close for the starter of 0.2.0, which this one was grown from.
    return own["sample"] is not None and torch.allclose(torch.tensor(own["sample"]), starter, rtol=0.01, atol=1e-5)


def _sample(weight: Tensor) -> Tensor:
    """`weight` is one that starts at random and that no adapter changes."""
    return weight.detach()[:64].float().cpu()


def _alike(first: Tensor, second: Tensor) -> bool:
    return bool(F.cosine_similarity(first, second, dim=0) > MIN_LIKENESS)
