"""One way to ask any inpainting pipeline for full-size fills."""

import inspect
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..photos import Photo
from ..pipeline import NuwaLipInpaintPipeline, prompts
from ..pipeline.other_models import fill_by_windows

Report = Callable[[float], None]  # takes the finished share; raising from it ends the fill


class Model:
    def __init__(self, name: str, pipeline: Any) -> None:
        self.name = Path(name).resolve().name if Path(name).is_dir() else name  # visitors need not see server paths
        self.pipeline = pipeline
        self.is_nuwa_lip = isinstance(pipeline, NuwaLipInpaintPipeline)
        self._parameters = inspect.signature(pipeline.__call__).parameters
        self._side = 0 if self.is_nuwa_lip else _native_side(pipeline)
        pipeline.set_progress_bar_config(disable=True)

    def takes(self, option: str) -> bool:
        return option in self._parameters

    def fill(
        self, photo: Photo, hole: np.ndarray, seeds: Sequence[int], options: Mapping[str, Any], report: Report
    ) -> tuple[list[Photo], list[str]]:
        """A result for each seed, and the pipeline's warnings. Options that it does not have are left out."""
        call = partial(self.pipeline, **{name: value for name, value in options.items() if self.takes(name)})
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        fill = self._fill_together if self.is_nuwa_lip else self._fill_one_by_one
        with self._warnings() as records:
            photos = fill(call, photo, hole, generators, report)
            return photos, list(dict.fromkeys(record.getMessage() for record in records))

    def _fill_together(
        self, call: Callable, photo: Photo, hole: np.ndarray, generators: list[torch.Generator], report: Report
    ) -> list[Photo]:
        output = call(
            image=photo,
            mask_image=hole,
            generator=generators,
            num_images_per_prompt=len(generators),
            output_type="photo",
            callback_on_step_end=lambda pipe, step, timestep, tensors: report(1 - timestep / pipe.num_timesteps),
        )
        return _unless_flagged(output)

    def _fill_one_by_one(
        self, call: Callable, photo: Photo, hole: np.ndarray, generators: list[torch.Generator], report: Report
    ) -> list[Photo]:
        if self.takes("strength"):  # Some default to less, which would keep part of the blanked hole.
            call = partial(call, strength=1.0)

        def fill_window(result: int, picture: Image.Image, mask: Image.Image, window: int, windows: int) -> Image.Image:
            def watch(pipe: Any, step: int, timestep: Any, tensors: dict) -> dict:
                report((result + (window + (step + 1) / pipe.num_timesteps) / windows) / len(generators))
                return tensors

            size = {"height": self._side, "width": self._side}
            output = call(
                image=picture, mask_image=mask, generator=generators[result], callback_on_step_end=watch, **size
            )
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


def _native_side(pipeline: Any) -> int:
    """The size of the pictures that a latent diffusion pipeline was trained on."""
    try:
        latent_side = getattr(pipeline, "default_sample_size", None) or pipeline.unet.config.sample_size
        return latent_side * pipeline.vae_scale_factor
    except AttributeError:
        raise ValueError(f"the page cannot run a {type(pipeline).__name__}: it does not state its size") from None


def _unless_flagged(output: Any) -> list[Any]:
    if any(getattr(output, "nsfw_content_detected", None) or ()):
        raise ValueError("the model's safety checker withheld a fill; try another prompt or seed")
    return output.images
