"""Small copies of a photo and its hole, for a browser to show and to paint on."""

from dataclasses import replace
from io import BytesIO

import numpy as np
from PIL import Image

from ..photos.geometry import Box, frame_of, scale_hole
from ..photos.masks import read_mask
from ..photos.photo import Photo
from ..photos.pixels import to_depth

PREVIEW_SIDE = 1280
PNG_COLOUR_SPACES = {"gamma", "chromaticity", "cicp"}  # ways to state one that JPEG lacks


def preview_size(size: tuple[int, int]) -> tuple[int, int]:
    scale = min(1, PREVIEW_SIDE / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def shrink(photo: Photo) -> Photo:
    """The photo's preview: 8 bits, with its colour space and none of its other metadata."""
    colour_space = {key: photo.metadata[key] for key in photo.metadata.keys() & {"icc_profile", *PNG_COLOUR_SPACES}}
    return Photo(_shrink_part(photo, Box(0, 0, *preview_size(photo.size))), photo.mode, colour_space)


def shrink_again(photo: Photo, preview: Photo, changed: Box) -> Photo:
    """The same as `shrink(photo)` but quicker, given the preview of a photo that differs only in `changed`."""
    pixels = preview.pixels.copy()
    part = Box(*map(int, _scaled(changed, photo.size, preview.size))).grown(2).within(frame_of(pixels))
    pixels[part.slices] = _shrink_part(photo, part)
    return replace(preview, pixels=pixels)


def _shrink_part(photo: Photo, part: Box) -> np.ndarray:
    """uint8 (h, w, C): the preview's pixels in `part`."""
    source = _scaled(part, preview_size(photo.size), photo.size)
    reach = 1 + max(photo.size) // PREVIEW_SIDE  # of the filter
    crop = Box(*map(int, source)).grown(reach).within(frame_of(photo.pixels))
    image = Photo(to_depth(photo.pixels[crop.slices], np.uint8), photo.mode).to_pil()
    left, top, right, bottom = source - (crop.left, crop.top, crop.left, crop.top)
    small = image.resize((part.width, part.height), Image.Resampling.BILINEAR, (left, top, right, bottom))
    return np.atleast_3d(np.asarray(small))


def _scaled(box: Box, old: tuple[int, int], new: tuple[int, int]) -> np.ndarray:
    """The four edges of a box in a picture of size `old`, as floats in one of size `new`."""
    return np.multiply(box, (*new, *new)) / (*old, *old)


def encode_preview(preview: Photo) -> tuple[bytes, str]:
    """A file for a browser, and whether it is "png" or "jpeg"."""
    image, file = preview.to_pil(), BytesIO()
    if preview.mode.endswith("A") or preview.metadata.keys() & PNG_COLOUR_SPACES:
        image.save(file, "PNG", compress_level=1)
        return file.getvalue(), "png"
    image.save(file, "JPEG", quality=90)
    return file.getvalue(), "jpeg"


def encode_strokes(hole: np.ndarray, colour: str) -> bytes:
    """`hole`, bool (H, W), as a PNG of the preview's size: `colour` on a transparent layer."""
    alpha = Image.fromarray(scale_hole(hole, preview_size((hole.shape[1], hole.shape[0]))))
    layer, file = Image.new("RGBA", alpha.size), BytesIO()
    layer.paste(colour, mask=alpha)
    layer.save(file, "PNG", compress_level=1)
    return file.getvalue()


def decode_strokes(png: bytes, photo: Photo, grow: int = 0) -> np.ndarray:
    """The hole, bool (H, W) at the photo's size, that a transparent layer over its preview marks."""
    layer = Image.open(BytesIO(png), formats=["PNG"])
    if layer.size != preview_size(photo.size) or layer.mode != "RGBA":
        raise ValueError("the strokes were painted on another photo; paint them again")
    return read_mask(np.asarray(layer.getchannel("A")) >= 128, photo, grow)
