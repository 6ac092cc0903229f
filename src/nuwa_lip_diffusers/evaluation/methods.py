"""The things that are compared: inpainting pipelines, and a classical fill as the floor."""

import gc
import hashlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, starmap
from typing import Any

import cv2
import numpy as np
import torch
from diffusers import DiffusionPipeline
from PIL import Image
from transformers import PreTrainedModel

from ..pipeline.loading import load_pipeline, locate_model, prepare_ranking

TELEA_RADIUS = 3


@dataclass(frozen=True)
class Method:
    """`fill(photo, hole, prompt, seed)` gives a picture like `photo`: uint8 (S, S, 3), with `hole` bool (S, S).

    The photo's hole is mid grey unless `sees_hole`. `settings` is JSON, and holds all else that decides the pictures:
    a run resumes only from pictures with the same name and settings.
    """

    name: str
    fill: Callable[[np.ndarray, np.ndarray, str, int], np.ndarray]
    settings: Mapping[str, Any] = field(default_factory=dict)
    sees_hole: bool = False
    wrong_captions: bool = False
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))


def classical_fill() -> Method:
    def fill(photo: np.ndarray, hole: np.ndarray, prompt: str, seed: int) -> np.ndarray:
        return cv2.inpaint(photo, hole.astype(np.uint8), TELEA_RADIUS, cv2.INPAINT_TELEA)

    return Method("Telea (OpenCV)", fill, {"radius": TELEA_RADIUS})


def call_pipeline(
    pipeline: Any, photo: np.ndarray, hole: np.ndarray, prompt: str, seed: int, **options: Any
) -> np.ndarray:
    """The one call that inpainting pipelines share. The result is scaled to the photo's size, and not pasted back."""
    image, mask = Image.fromarray(photo), Image.fromarray(hole).convert("L")
    generator = torch.Generator().manual_seed(seed)
    result = pipeline(prompt=prompt, image=image, mask_image=mask, generator=generator, **options).images[0]
    return np.asarray(result.convert("RGB").resize(image.size, Image.Resampling.LANCZOS))


def pipeline_method(name: str, pipeline: Any, **options: Any) -> Method:
    """Any inpainting pipeline; `options` go to each of its calls."""
    parameters = inspect.signature(pipeline.__call__).parameters
    if unknown := sorted(options.keys() - parameters.keys()):
        raise ValueError(f"{name} is a {type(pipeline).__name__}, which takes no {', '.join(unknown)}")
    if "strength" in parameters:  # Some default to less, which would keep part of the grey.
        options = {"strength": 1.0} | options
    prepare_ranking(pipeline, options.get("num_candidates"))
    pipeline.set_progress_bar_config(disable=True)
    defaults = {key: value for key, value in pipeline.config.items() if key in parameters}
    settings = {"pipeline": type(pipeline).__name__, **describe(*pipeline.components.values()), **defaults, **options}
    return Method(name, partial(call_pipeline, pipeline, **options), settings, device=pipeline.device)


def describe(*components: Any) -> dict[str, str]:
    """Settings that change with any weight or configuration value, so that a retrained model is never resumed."""
    digest, placement = hashlib.sha256(), {}
    for component in components:
        configured = component.config if isinstance(component, PreTrainedModel) else component
        if hasattr(configured, "to_json_string"):
            digest.update(configured.to_json_string().encode())
        if isinstance(component, torch.nn.Module):
            for tensor in component.parameters():
                digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
                placement = {"device": str(tensor.device), "dtype": str(tensor.dtype).removeprefix("torch.")}
    return {"fingerprint": digest.hexdigest()[:16], **placement}


def locate(model: str) -> str:
    """A folder or repo id, checked now so that a mistyped name does not wait for the models before it."""
    location = locate_model(model)
    DiffusionPipeline.load_config(location)
    return location


def model_methods(
    models: Sequence[str], device: str | None = None, *, shuffled: bool = False, **options: Any
) -> Iterator[Method]:
    """Methods for folders, repo ids or "starter". Each model is loaded when its turn comes, and then let go."""

    def methods_of(name: str, location: str) -> list[Method]:
        gc.collect()
        method = pipeline_method(name, load_pipeline(location, device), **options)
        control = replace(method, name=f"{name}, shuffled captions", wrong_captions=True)
        return [method, control] if shuffled else [method]

    locations = {model: locate(model) for model in models}
    return chain.from_iterable(starmap(methods_of, locations.items()))
