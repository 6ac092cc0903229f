"""Full-size results from models that only take and give small PIL images, such as Stable Diffusion."""

from collections.abc import Callable
from itertools import chain

import numpy as np
from PIL import Image

from ..compositing.canvas import Canvas
from ..photos.photo import Photo
from ..photos.pixels import from_unit, to_unit

# (RGB picture, mask, this window's index, the number of windows) to a picture of the same size
FillWindow = Callable[[Image.Image, Image.Image, int, int], Image.Image]


def fill_by_windows(photo: Photo, hole: np.ndarray, side: int, fill: FillWindow) -> Photo:
    """Give the model the windows and the paste-back that NÜWA-LIP gets, at `side` x `side` pixels."""
    canvas = Canvas(photo, hole, side)
    windows = list(chain.from_iterable(canvas.rounds))
    for index, window in enumerate(windows):
        colours, mask = canvas.crop(window)
        picture = Image.fromarray(from_unit(colours / 2 + 0.5, np.uint8))
        filled = fill(picture, Image.fromarray(mask).convert("L"), index, len(windows))
        canvas.paste(window, to_unit(np.asarray(filled)) * 2 - 1)
    return canvas.result()
