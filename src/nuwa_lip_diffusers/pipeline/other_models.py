"""Driving any inpainting pipeline, such as Stable Diffusion's, which takes and gives small PIL images."""

import inspect
from collections.abc import Callable
from itertools import chain

import numpy as np
from diffusers import DiffusionPipeline
from diffusers.utils import BaseOutput
from PIL import Image

from ..compositing import Canvas, Edit, Framing, Intent, plan_rounds
from ..photos import Photo
from ..photos.pixels import from_unit, to_unit

# (RGB picture, mask, this window's index, the number of windows) to a picture of the same size
FillWindow = Callable[[Image.Image, Image.Image, int, int], Image.Image]


def takes(pipeline: DiffusionPipeline, option: str) -> bool:
    return option in inspect.signature(pipeline.__call__).parameters


def call_any_pipeline(
    pipeline: DiffusionPipeline, image: Image.Image, mask: Image.Image, **options: object
) -> BaseOutput:
    if takes(pipeline, "strength"):  # Some default to less, which would keep part of the blanked hole.
        options.setdefault("strength", 1.0)
    return pipeline(image=image, mask_image=mask, **options)


def fill_by_windows(photo: Photo, hole: np.ndarray, side: int, fill: FillWindow) -> Photo:
    """Give the model the windows and the paste-back that NÜWA-LIP gets, at `side` x `side` pixels."""
    rounds = plan_rounds(hole, Framing(side))
    canvas = Canvas(Edit(photo, hole, side, rounds, Intent.SUBJECT))  # whatever the model draws is kept
    windows = list(chain.from_iterable(rounds))
    for index, window in enumerate(windows):
        view = canvas.view(window)
        picture = Image.fromarray(from_unit(view.for_model / 2 + 0.5, np.uint8))
        filled = fill(picture, Image.fromarray(view.unknown).convert("L"), index, len(windows))
        canvas.paste(window, to_unit(np.asarray(filled)) * 2 - 1)
    return canvas.photo
