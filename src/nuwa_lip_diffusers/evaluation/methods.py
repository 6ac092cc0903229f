"""The things that are compared: inpainting pipelines, and classical fills as their peers."""

import gc
import hashlib
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, starmap
from pathlib import Path

import cv2
import numpy as np
import torch
from diffusers import DiffusionPipeline
from PIL import Image
from transformers import PreTrainedModel

from ..pipeline.loading import load_pipeline, locate_model, prepare_ranking
from ..pipeline.other_models import call_any_pipeline, takes

TELEA_RADIUS = 3


@dataclass(frozen=True)
class Method:
    """`fill(photo, hole, prompt, seed)` gives a picture like `photo`: uint8 (H, W, 3), with `hole` bool (H, W).

    The photo's hole is mid grey unless `sees_hole`. `settings` is JSON, and holds all else that decides the pictures:
    a run resumes only from pictures with the same name and settings.
    """

    name: str
    fill: Callable[[np.ndarray, np.ndarray, str, int], np.ndarray]
    settings: Mapping[str, object] = field(default_factory=dict)
    sees_hole: bool = False
    wrong_captions: bool = False
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))


def classical_fill() -> Method:
    def fill(photo: np.ndarray, hole: np.ndarray, prompt: str, seed: int) -> np.ndarray:
        return cv2.inpaint(photo, hole.astype(np.uint8), TELEA_RADIUS, cv2.INPAINT_TELEA)

    return Method("Telea (OpenCV)", fill, {"radius": TELEA_RADIUS})


def patch_fill() -> Method | None:
    """G'MIC's patch synthesis with its own defaults, if `gmic` is installed."""
    if (gmic := shutil.which("gmic")) is None:
        return None

    def fill(photo: np.ndarray, hole: np.ndarray, prompt: str, seed: int) -> np.ndarray:
        with tempfile.TemporaryDirectory() as folder:
            Image.fromarray(photo).save(Path(folder, "photo.ppm"))
            Image.fromarray(hole).convert("L").save(Path(folder, "hole.pgm"))
            script = f"v -1 srand {seed} photo.ppm hole.pgm inpaint_matchpatch[0] [1] k[0] round c 0,255 o filled.bmp"
            if (finished := subprocess.run([gmic, *script.split()], cwd=folder, capture_output=True)).returncode:
                raise OSError(f"gmic failed: {finished.stderr.decode(errors='replace')}")
            with Image.open(Path(folder, "filled.bmp")) as filled:
                return np.array(filled.convert("RGB"))

    return Method("G'MIC", fill, {"command": "inpaint_matchpatch"})


def call_pipeline(
    pipeline: DiffusionPipeline, photo: np.ndarray, hole: np.ndarray, prompt: str, seed: int, /, **options: float
) -> np.ndarray:
    """The one call that inpainting pipelines share. The result is scaled to the photo's size, and not pasted back."""
    image, mask = Image.fromarray(photo), Image.fromarray(hole).convert("L")
    generator = torch.Generator().manual_seed(seed)
    result = call_any_pipeline(pipeline, image, mask, prompt=prompt, generator=generator, **options).images[0]
    return np.asarray(result.convert("RGB").resize(image.size, Image.Resampling.LANCZOS))


def pipeline_method(name: str, pipeline: DiffusionPipeline, **options: float) -> Method:
    """Any inpainting pipeline; `options` go to each of its calls."""
    if unknown := sorted(option for option in options if not takes(pipeline, option)):
        raise ValueError(f"{name} is a {type(pipeline).__name__}, which takes no {', '.join(unknown)}")
    prepare_ranking(pipeline, int(options.get("num_candidates", 1)))
    pipeline.set_progress_bar_config(disable=True)
    defaults = {key: value for key, value in pipeline.config.items() if takes(pipeline, key)}
    settings = {
        "pipeline": type(pipeline).__name__,
        **describe(pipeline, *pipeline.components.values()),
        **defaults,
        **options,
    }
    return Method(name, partial(call_pipeline, pipeline, **options), settings, device=pipeline.device)


def describe(*components: object) -> dict[str, str]:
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
    models: Sequence[str],
    device: str | None = None,
    dtype: str | None = None,
    *,
    shuffled: bool = False,
    **options: float,
) -> Iterator[Method]:
    """Methods for folders, repo ids or "starter". Each model is loaded when its turn comes, and then let go."""

    def methods_of(name: str, location: str) -> list[Method]:
        gc.collect()
        method = pipeline_method(name, load_pipeline(location, device, dtype), **options)
        control = replace(method, name=f"{name}, shuffled captions", wrong_captions=True)
        return [method, control] if shuffled else [method]

    locations = {model: locate(model) for model in models}
    return chain.from_iterable(starmap(methods_of, locations.items()))
