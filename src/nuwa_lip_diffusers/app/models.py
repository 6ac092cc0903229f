"""One way to ask any inpainting pipeline for full-size fills."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path

import numpy as np
import torch
from diffusers import DiffusionPipeline
from diffusers.utils import BaseOutput
from PIL import Image

from ..photos import Photo
from ..pipeline import NuwaLipInpaintPipeline, prompts
from ..pipeline.other_models import call_any_pipeline, fill_by_windows, takes
from .options import Options

Report = Callable[[float], None]  # takes the finished share; raising from it ends the fill


class Model:
    def __init__(self, name: str, pipeline: DiffusionPipeline) -> None:
        self.name = Path(name).resolve().name if Path(name).is_dir() else name  # visitors need not see server paths
        self.pipeline = pipeline
        self.is_nuwa_lip = isinstance(pipeline, NuwaLipInpaintPipeline)
        self._side = 0 if self.is_nuwa_lip else _native_side(pipeline)
        pipeline.set_progress_bar_config(disable=True)

    def takes(self, option: str) -> bool:
        # Other models are shown a blanked hole, so a lower strength would have nothing to lean towards.
        return takes(self.pipeline, option) and (self.is_nuwa_lip or option != "strength")

    def fill(
        self, photo: Photo, hole: np.ndarray, seeds: Sequence[int], options: Options, report: Report
    ) -> tuple[list[Photo], list[str]]:
        """A result for each seed, and the pipeline's warnings. Options that it does not have are left out."""
        options = {name: value for name, value in options.items() if self.takes(name)}
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        fill = self._fill_together if self.is_nuwa_lip else self._fill_one_by_one
        with self._warnings() as records:
            photos = fill(photo, hole, generators, options, report)
            return photos, list(dict.fromkeys(record.getMessage() for record in records))

    def _fill_together(
        self, photo: Photo, hole: np.ndarray, generators: list[torch.Generator], options: Options, report: Report
    ) -> list[Photo]:
        output = self.pipeline(
            image=photo,
            mask_image=hole,
            generator=generators,
            num_images_per_prompt=len(generators),
            output_type="photo",
            callback_on_step_end=lambda pipe, step, timestep, tensors: report(1 - timestep / pipe.num_timesteps),
            **options,
        )
        return _unless_flagged(output)

    def _fill_one_by_one(
        self, photo: Photo, hole: np.ndarray, generators: list[torch.Generator], options: Options, report: Report
    ) -> list[Photo]:
        def fill_window(result: int, picture: Image.Image, mask: Image.Image, window: int, windows: int) -> Image.Image:
            def watch(pipe: DiffusionPipeline, step: int, timestep: torch.Tensor, tensors: dict) -> dict:
                report((result + (window + (step + 1) / pipe.num_timesteps) / windows) / len(generators))
                return tensors

            own = {"height": self._side, "width": self._side, "generator": generators[result]}
            output = call_any_pipeline(self.pipeline, picture, mask, callback_on_step_end=watch, **own, **options)
            return _unless_flagged(output)[0]

        return [fill_by_windows(photo, hole, self._side, partial(fill_window, n)) for n in range(len(generators))]

    @contextmanager
    def _warnings(self) -> Iterator[list[logging.LogRecord]]:
        """Pipelines only log that a prompt was cut, and a visitor cannot see the log."""
        logger = prompts.logger if self.is_nuwa_lip else logging.getLogger(type(self.pipeline).__module__)
        handler = BufferingHandler(capacity=1000)
        logger.addHandler(handler)
        try:
            yield handler.buffer
        finally:
            logger.removeHandler(handler)


def _native_side(pipeline: DiffusionPipeline) -> int:
    """The size of the pictures that a latent diffusion pipeline was trained on."""
    try:
        latent_side = getattr(pipeline, "default_sample_size", None) or pipeline.unet.config.sample_size
        return latent_side * pipeline.vae_scale_factor
    except AttributeError:
        raise ValueError(f"the page cannot run a {type(pipeline).__name__}: it does not state its size") from None


def _unless_flagged(output: BaseOutput) -> list:
    if any(getattr(output, "nsfw_content_detected", None) or ()):
        raise ValueError("the model's safety checker withheld a fill; try another prompt or seed")
    return output.images
