"""A window of the photo at the model's size."""

from dataclasses import dataclass

import numpy as np

from ..photos import Photo
from ..photos.geometry import Box, frame_of, resample, resample_hole
from ..photos.pixels import colour_channels, colours_to_rgb, white
from .channels import is_hidden


@dataclass(frozen=True)
class View:
    """Arrays are (side, side, ...), mirrored outwards where the window passes a narrow photo's edge."""

    shows: Box  # the part of the window that lies in the photo
    size: tuple[int, int]  # of that part here
    colours: np.ndarray  # the photo's colour channels in [0, 1], 0 where unknown
    alpha: np.ndarray | None  # in [0, 1], 0 in the hole
    hole: np.ndarray  # bool
    unknown: np.ndarray  # bool: the hole, and what is transparent

    @classmethod
    def of(cls, photo: Photo, hole: np.ndarray, square: Box, side: int) -> "View":
        shows, scale = square.within(frame_of(hole)), side / square.width
        size = max(1, round(shows.width * scale)), max(1, round(shows.height * scale))

        def to_square(part: np.ndarray) -> np.ndarray:
            return np.pad(part, ((0, side - size[1]), (0, side - size[0]), (0, 0))[: part.ndim], mode="symmetric")

        part = photo.pixels[shows.slices]
        pixels = to_square(resample(part, size) / white(part.dtype))
        unknown = small_hole = to_square(resample_hole(hole[shows.slices], size))
        alpha = None
        if photo.mode.endswith("A"):
            unknown = small_hole | to_square(resample_hole(is_hidden(part, photo.mode), size))
            alpha = np.where(small_hole, np.float32(0), pixels[..., -1])
        colours = np.where(unknown[..., None], np.float32(0), colour_channels(pixels, photo.mode))
        return cls(shows, size, colours, alpha, small_hole, unknown)

    def unpadded(self, array: np.ndarray) -> np.ndarray:
        return array[: self.size[1], : self.size[0]]

    @property
    def for_model(self) -> np.ndarray:
        """float32 (side, side, 3) in [-1, 1], 0 where unknown."""
        return np.where(self.unknown[..., None], np.float32(0), colours_to_rgb(self.colours).clip(0, 1) * 2 - 1)
