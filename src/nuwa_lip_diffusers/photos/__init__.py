"""Photos and masks as people bring them: read them, choose windows, paste fills back, save. No models, no torch."""

from .canvas import Canvas, extend_canvas
from .decoding import MAX_PIXELS, READABLE_SUFFIXES
from .masks import read_mask, read_masks
from .photo import Photo, read_photo, read_photos
from .windows import Window

__all__ = [
    "MAX_PIXELS",
    "READABLE_SUFFIXES",
    "Canvas",
    "Photo",
    "Window",
    "extend_canvas",
    "read_mask",
    "read_masks",
    "read_photo",
    "read_photos",
]
