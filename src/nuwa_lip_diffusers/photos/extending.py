"""A larger canvas around a photo, for outpainting."""

from dataclasses import replace
from numbers import Integral

import numpy as np

from .decoding import check_size
from .inputs import ImageSource
from .masks import read_mask
from .photo import Photo, read_photo
from .pixels import white


def extend_canvas(
    image: ImageSource,
    left: int = 0,
    top: int = 0,
    right: int = 0,
    bottom: int = 0,
    *,
    mask_image: ImageSource | None = None,
) -> tuple[Photo, np.ndarray]:
    """Add that many pixels to each side. Returns the larger photo and its hole, for the pipeline.

    The hole is what is new, and what `mask_image` marks on the photo as it was.
    """
    if not all(isinstance(amount, Integral) and amount >= 0 for amount in (left, top, right, bottom)):
        raise ValueError(f"each side must grow by a whole number of pixels, 0 or more: {left, top, right, bottom}")
    photo = read_photo(image)
    check_size((left + photo.size[0] + right, top + photo.size[1] + bottom))
    hole = np.zeros(photo.pixels.shape[:2], bool) if mask_image is None else read_mask(mask_image, photo)
    padding = ((top, bottom), (left, right))
    pixels = np.pad(photo.pixels, (*padding, (0, 0)), constant_values=white(photo.pixels.dtype))  # alpha: opaque
    return replace(photo, pixels=pixels), np.pad(hole, padding, constant_values=True)
