"""A photo as its owner sees it: upright, in its own mode and depth, with its metadata."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image

from ..files import staged
from .decoding import check_size
from .encoding import choose_format, encode_pixels
from .inputs import ImageInput, ImageSource
from .metadata import COLOUR_KEYS, ENCODING_KEYS, Metadata, exif
from .pil_image import DescribedImage, to_pil
from .pixels import colour_channels, colours_to_rgb, from_unit, to_depth, to_unit
from .sources import decode, is_array, split_batch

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

    @property
    def needs_tiff(self) -> bool:
        """Whether it has inks or floats, which PNG cannot hold."""
        return self.mode == "CMYK" or self.pixels.dtype.kind == "f"

    def to_pil(self) -> Image.Image:
        """A PIL image whose `save` keeps the metadata and the depth. It shows 16-bit colour in 8 bits."""
        return to_pil(self.pixels, self.mode, self._current_metadata())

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
        check_size(size)
        planes = [
            from_unit(np.asarray(Image.fromarray(to_unit(plane)).resize(size, Image.Resampling.LANCZOS)), plane.dtype)
            for plane in np.moveaxis(self.pixels, 2, 0)
        ]
        return replace(self, pixels=np.stack(planes, axis=2))

    def without_metadata(self) -> "Photo":
        """The photo with only what its colours need: no date, place, camera, caption or credit."""
        kept = {key: self.metadata[key] for key in (*COLOUR_KEYS, *ENCODING_KEYS) if key in self.metadata}
        if "icc_profile" not in kept and (colour_tags := exif.colour_tags(self.metadata.get("exif", b""))):
            kept["exif"] = colour_tags
        return replace(self, metadata=kept)

    def check_format(self, path: str | os.PathLike[str]) -> str:
        """The format that `save` would write; a ValueError if it cannot hold this photo."""
        return choose_format(Path(path), self.pixels, self.mode, self.metadata)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file, whole or not at all, in the format that its suffix names."""
        kind = self.check_format(path)
        with staged(path) as draft, draft.open("wb") as file:
            encode_pixels(file, kind, self.pixels, self.mode, self._current_metadata(), {})

    def _current_metadata(self) -> Metadata:
        recorded = self.metadata.get("exif")
        return self.metadata | {"exif": exif.with_size(recorded, self.size)} if recorded else self.metadata


def read_photo(source: ImageSource) -> Photo:
    """Read one PIL image, Path, array, tensor or Photo."""
    if isinstance(source, Photo):
        return source
    pixels, mode, metadata = decode(source, "image")
    if isinstance(source, DescribedImage) and (deep := source.deep_pixels()) is not None:
        pixels = deep
    if isinstance(source, os.PathLike) and pixels.dtype not in (np.uint8, np.uint16):
        _check_file_range(pixels, source)
    pixels = _to_known_depth(pixels)
    if pixels.dtype.kind != "f":
        metadata.pop("float_samples", None)
    return Photo(pixels, mode, metadata)


def read_photos(image: ImageInput) -> list[Photo]:
    """Read one photo, a list of them, or a (B, H, W, C) or (B, C, H, W) array or tensor."""
    if is_array(image) and image.ndim == 4 and -1 - OVERSHOOT <= float(image.min()) < SIGNED_BELOW:
        image = image / 2 + 0.5  # decided for the whole batch: a bright item alone could pass for [0, 1]
    photos = [read_photo(item) for item in split_batch(image)]
    if not photos:
        raise ValueError("the list of images is empty")
    return photos


def _check_file_range(pixels: np.ndarray, path: os.PathLike[str]) -> None:
    """A file holds whole numbers of up to 16 bits, or has white at 1. To read it as [-1, 1] would be a guess."""
    low, high = float(pixels.min()), float(pixels.max())
    if not SIGNED_BELOW <= low <= high <= 65535 or (high > 1 + OVERSHOOT and (pixels % 1).any()):
        raise ValueError(
            f"cannot read {os.fspath(path)}: its {pixels.dtype} values run from {low:g} to {high:g}, which does not "
            "say what is black and white; save it with 16 unsigned bits, or as floats from 0 to 1"
        )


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
