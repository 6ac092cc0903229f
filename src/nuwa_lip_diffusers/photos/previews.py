"""Small copies of a photo and its hole, for a browser to show and to paint on."""

from io import BytesIO

import numpy as np
from PIL import Image

from .geometry import resample, scale_hole
from .masks import read_mask
from .photo import Photo
from .pixels import from_unit, white

PREVIEW_SIDE = 1280
PNG_COLOUR_SPACES = {"gamma", "chromaticity", "cicp"}  # ways to state one that JPEG lacks


def preview_size(size: tuple[int, int]) -> tuple[int, int]:
    scale = min(1, PREVIEW_SIDE / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def encode_preview(photo: Photo) -> tuple[bytes, str]:
    """A file that shows the photo's colours and alpha but has none of its other metadata, and "png" or "jpeg"."""
    pixels = from_unit(resample(photo.pixels, preview_size(photo.size)) / white(photo.pixels.dtype), np.uint8)
    colour_space = {key: photo.metadata[key] for key in photo.metadata.keys() & {"icc_profile", *PNG_COLOUR_SPACES}}
    image, file = Photo(pixels, photo.mode, colour_space).to_pil(), BytesIO()
    if photo.mode.endswith("A") or colour_space.keys() & PNG_COLOUR_SPACES:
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
