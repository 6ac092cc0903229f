"""A part of a picture or of its marks as a file for the browser, which asks for what is in view."""

from io import BytesIO

import numpy as np
from PIL import Image, ImageColor

from ..photos.geometry import Box
from ..photos.metadata import COLOUR_KEYS
from ..photos.photo import Photo
from ..photos.pixels import to_depth

MAX_PREVIEW_PIXELS = 32_000_000  # twice a 5K screen
PNG_COLOUR_SPACES = {"gamma", "chromaticity", "cicp"}  # ways to state one that JPEG lacks
INK = "#ff00ff"  # few things in photos are this colour

Preview = tuple[bytes, str]  # a file and its media type


def preview_size(box: Box, shrink: int) -> tuple[int, int]:
    return -(-box.width // shrink), -(-box.height // shrink)


def preview_photo(photo: Photo, shrink: int) -> Preview:
    """In 8 bits, with the colour space and no other metadata. Unshrunk it is lossless, so that it can be judged."""
    colour_space = {key: photo.metadata[key] for key in photo.metadata.keys() & COLOUR_KEYS}
    small = np.asarray(Photo(to_depth(photo.pixels, np.uint8), photo.mode).to_pil().reduce(shrink))
    image = Photo(np.atleast_3d(small), photo.mode, colour_space).to_pil()
    if photo.mode != "CMYK" and (shrink == 1 or photo.mode.endswith("A") or colour_space.keys() & PNG_COLOUR_SPACES):
        return _encode(image, "png", compress_level=1)
    return _encode(image, "jpeg", quality=90)


def preview_hole(hole: np.ndarray, shrink: int) -> Preview:
    """`hole`, bool (H, W), in ink on a transparent layer. However much it shrinks, no stroke vanishes."""
    for _ in "yx":
        hole = np.array([hole[start : start + shrink].any(axis=0) for start in range(0, len(hole), shrink)]).T.copy()
    layer = Image.fromarray(hole.view(np.uint8))
    layer.putpalette((0, 0, 0, *ImageColor.getrgb(INK)))
    return _encode(layer, "png", transparency=0, compress_level=1)


def _encode(image: Image.Image, kind: str, **options: int) -> Preview:
    file = BytesIO()
    image.save(file, kind, **options)
    return file.getvalue(), f"image/{kind}"
