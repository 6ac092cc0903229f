"""Loading a pipeline for the commands, on the best device and in the best precision that the machine has."""

import os

import diffusers
import torch
import transformers

from .. import STARTER
from ..hub.fetching import folder_or_repo_id
from ..hub.open_clip import load_open_clip
from ..hub.pipeline import named_dtype
from ..hub.registration import stored_class_name
from ..models.devices import best_device, usable_device
from ..sampling.cuda.hardware import is_ampere_or_later
from .inpaint import NuwaLipInpaintPipeline


def best_dtype(device: torch.device) -> torch.dtype:
    """float16 where it is known to be sound. It is slow on a CPU, and gives NaN on the GTX 16 series and other GPUs.

    bfloat16 would move the tokens' distribution (docs/speed.md).
    """
    return torch.float16 if is_ampere_or_later(device) else torch.float32


def locate_model(model: str | os.PathLike[str] | None) -> str:
    """The folder or Hub repo id that a `--model` option means."""
    return STARTER if model in (None, "starter") else folder_or_repo_id(model or "")


def load_pipeline(
    model: str | os.PathLike[str] | None = None, device: str | torch.device | None = None, dtype: str | None = None
) -> diffusers.DiffusionPipeline:
    """Any inpainting pipeline that diffusers knows, from a folder or a Hub repo id; by default the starter.

    `dtype` is a name such as "float16".
    """
    diffusers.logging.disable_progress_bar()
    transformers.logging.disable_progress_bar()
    device = usable_device(device or best_device())
    precision = named_dtype(dtype) if dtype else best_dtype(device)
    source = locate_model(model)
    is_ours = stored_class_name(source, {}) == NuwaLipInpaintPipeline.__name__
    loader = NuwaLipInpaintPipeline if is_ours else _auto_class()
    return loader.from_pretrained(source, dtype=precision).to(device)


def _auto_class() -> type["diffusers.AutoPipelineForInpainting"]:
    """It imports every pipeline, which is slow, and some warn that torchvision is missing."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        return diffusers.AutoPipelineForInpainting
    finally:
        transformers.logging.set_verbosity(verbosity)


def prepare_ranking(pipeline: diffusers.DiffusionPipeline, num_candidates: int | None) -> None:
    """A command has no option for a CLIP, so a pipeline that needs one and has none gets the paper's."""
    if isinstance(pipeline, NuwaLipInpaintPipeline) and (num_candidates or 1) > 1 and pipeline.clip is None:
        clip, tokenizer = load_open_clip(dtype=pipeline.dtype)
        pipeline.register_modules(clip=clip.to(pipeline.device), clip_tokenizer=tokenizer)
