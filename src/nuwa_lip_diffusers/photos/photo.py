"""A photo as its owner sees it: upright, in its own mode and depth, with its metadata."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..files import staged
from . import encoding
from .decoding import check_size
from .metadata import Metadata, with_size
from .pixels import colour_channels, colours_to_rgb, from_unit, to_depth, to_unit
from .sources import decode, split_batch

OVERSHOOT = 0.25  # how far past white a sharp resampling filter may have pushed a float image
SIGNED_BELOW = -0.15  # a float image that goes below this is in [-1, 1]; above, it is [0, 1] with overshoot


@dataclass(frozen=True, eq=False)
class Photo:
    """`pixels` is (H, W, C) in uint8, uint16, or float32 with white at 1. `mode` is L, LA, RGB, RGBA or CMYK."""

    pixels: np.ndarray = field(repr=False)
    mode: str
    metadata: Metadata = field(default_factory=dict, repr=False)

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        return self.pixels.shape[1], self.pixels.shape[0]

    def to_pil(self) -> Image.Image:
        """A PIL image whose `save` keeps the metadata and the depth. It shows 16-bit colour in 8 bits."""
        return encoding.to_pil(self.pixels, self.mode, with_size(self.metadata, self.size))

    def to_array(self) -> np.ndarray:
        """float32 (H, W, C) in [0, 1], with the channels of `mode`."""
        return to_unit(self.pixels)

    def to_rgb(self) -> np.ndarray:
        """uint8 (H, W, 3), without alpha: the colours that the model sees."""
        colours = colour_channels(self.pixels, self.mode)
        if colours.shape[2] != 3:
            colours = colours_to_rgb(to_unit(colours))
        return to_depth(colours, np.uint8).copy()

    def resized(self, size: tuple[int, int]) -> "Photo":
        """The photo at (width, height), by Lanczos filtering."""
        if size == self.size:
            return self
        check_size(*size)
        planes = [
            from_unit(np.asarray(Image.fromarray(to_unit(plane)).resize(size, Image.Resampling.LANCZOS)), plane.dtype)
            for plane in np.moveaxis(self.pixels, 2, 0)
        ]
        return replace(self, pixels=np.stack(planes, axis=2))

    def check_format(self, path: str | os.PathLike[str]) -> str:
        """The format that `save` would write; a ValueError if it cannot hold this photo."""
        return encoding.choose_format(Path(path), self.pixels, self.mode)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file, whole or not at all, in the format that its suffix names."""
        kind = self.check_format(path)
        with staged(path) as draft, draft.open("wb") as file:
            encoding.encode(file, kind, self.pixels, self.mode, with_size(self.metadata, self.size))


def read_photo(source: Any) -> Photo:
    """Read one PIL image, Path, array, tensor or Photo."""
    if isinstance(source, Photo):
        return source
    pixels, mode, metadata = decode(source, "image")
    if isinstance(source, encoding.DescribedImage) and (deep := source.deep_pixels()) is not None:
        pixels = deep
    return Photo(_to_known_depth(pixels), mode, metadata)


def read_photos(image: Any) -> list[Photo]:
    """Read one photo, a list of them, or a (B, H, W, C) or (B, C, H, W) array or tensor."""
    if getattr(image, "ndim", 0) == 4 and (lowest := float(image.min())) < SIGNED_BELOW and lowest >= -1 - OVERSHOOT:
        image = image / 2 + 0.5  # decided for the whole batch: a bright item alone could pass for [0, 1]
    photos = [read_photo(item) for item in split_batch(image)]
    if not photos:
        raise ValueError("the list of images is empty")
    return photos


def _to_known_depth(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype.kind == "u" and pixels.itemsize <= 2:
        return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    if pixels.dtype == bool:
        return pixels * np.uint8(255)
    low, high = float(pixels.min()), float(pixels.max())
    if not np.isfinite([low, high]).all():
        raise ValueError("the image holds NaN or infinite values")
    if pixels.dtype.kind == "f" and max(-low, high) <= 1 + OVERSHOOT:
        pixels = pixels.astype(np.float32, copy=False)
        return pixels / 2 + 0.5 if low < SIGNED_BELOW else pixels
    if low >= 0 and high <= 65535:
        whole = pixels.astype(np.uint8 if high <= 255 else np.uint16)
        if np.array_equal(whole, pixels):
            return whole
    raise ValueError(
        f"the image's values run from {low:g} to {high:g}; pass uint8, uint16, or floats in [0, 1] or [-1, 1]"
    )
