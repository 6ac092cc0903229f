"""Photos and masks as people bring them: reading, checking and saving them. No models, no torch."""

from .decoding import MAX_PIXELS, READABLE_SUFFIXES
from .extending import extend_canvas
from .inputs import ImageInput, MaskInput
from .masks import read_mask, read_masks
from .photo import Photo, read_photo, read_photos

__all__ = [
    "MAX_PIXELS",
    "READABLE_SUFFIXES",
    "ImageInput",
    "MaskInput",
    "Photo",
    "extend_canvas",
    "read_mask",
    "read_masks",
    "read_photo",
    "read_photos",
]
