"""A fill kept as only the part of the photo that it changed."""

from dataclasses import replace

from ..photos.geometry import Box
from ..photos.photo import Photo


def cut_patch(photo: Photo, box: Box) -> Photo:
    return replace(photo, pixels=photo.pixels[box.slices])


def apply_patch(photo: Photo, box: Box, patch: Photo) -> Photo:
    pixels = photo.pixels.copy()
    pixels[box.slices] = patch.pixels
    return replace(photo, pixels=pixels)
