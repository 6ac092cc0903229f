"""One result in the making: windows go out to the model, and fills come back."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral

import numpy as np
from PIL import Image

from ..photos.geometry import Box, bounding_box, frame_of, resample, resample_hole
from ..photos.photo import Photo
from ..photos.pixels import LUMA, colour_channels, colours_to_rgb, from_unit, rgb_to_cmyk, white
from .seams import EdgeBand, Seam, spread
from .windows import Window, plan_rounds, plan_single

BAND = 4  # the width, in the model's pixels, of the band inside the mask's edge that is matched to the photo


@dataclass
class View:
    """A window at the model's size."""

    colours: np.ndarray  # (side, side, C), the photo's colour channels in [0, 1], 0 in the hole
    hole: np.ndarray  # (side, side) bool

    @cached_property
    def seam(self) -> tuple[tuple[slice, slice], Seam]:
        """Where the fill is blended, and with what."""
        frame = frame_of(self.hole)
        box = (bounding_box(self.hole) or frame).grown(8).within(frame).slices
        return box, Seam(self.colours[box], self.hole[box])


class Canvas:
    """Fill `hole`, bool (H, W), with a model that sees `side` x `side` pixels. The photo itself is never changed.

    For each list in `rounds`, `crop` its windows, run the model, and `paste` what it decoded; then take `result`.
    `margin` is the context around a hole in the photo's pixels. Without `paste_back`, whole windows are replaced.
    """

    def __init__(
        self,
        photo: Photo,
        hole: np.ndarray,
        side: int,
        *,
        margin: int | None = None,
        paste_back: bool = True,
        single_window: bool = False,
    ) -> None:
        if margin is not None and (not isinstance(margin, Integral) or margin < 0):
            raise ValueError(f"padding_mask_crop must be a whole number of pixels, 0 or more, not {margin!r}")
        self.photo, self.side, self.paste_back = photo, side, paste_back
        self.rounds = [[plan_single(hole, side, margin)]] if single_window else plan_rounds(hole, side, margin)
        self._pixels, self._unfilled = photo.pixels, hole  # both are copied at the first paste
        self._views: dict[Window, View] = {}

    def crop(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """The model's input: float32 (side, side, 3) in [-1, 1], 0 in the hole, and that hole, bool (side, side)."""
        view = self._views[window] = self._view(window)
        return np.where(view.hole[..., None], np.float32(0), colours_to_rgb(view.colours).clip(0, 1) * 2 - 1), view.hole

    def prepare(self, window: Window) -> None:
        """Optional: do the part of `paste` that needs no fill, while the model is at work."""
        if window not in self._views:
            self._views[window] = self._view(window)
        if self.paste_back:
            _ = self._views[window].seam

    def paste(self, window: Window, decoded: np.ndarray) -> None:
        """Take the decoder's whole output for a window, float32 (side, side, 3) in [-1, 1]."""
        view = self._views.pop(window) if window in self._views else self._view(window)
        if self._pixels is self.photo.pixels:
            self._pixels, self._unfilled = self._pixels.copy(), _sparse_copy(self._unfilled)
        fill = _match_channels(decoded / 2 + 0.5, view.colours, view.hole)
        if not self.paste_back:
            region = window.square.within(frame_of(self._pixels))
            self._write(fill, window, region, np.ones((region.height, region.width), bool))
        elif core := bounding_box(self._unfilled, window.core):
            box, seam = view.seam
            fill[box] = seam.blend(fill[box])
            region = core.grown(2).within(frame_of(self._pixels))  # with the pixels that the fill must meet
            target = np.zeros((region.height, region.width), bool)
            target[core.moved(-region.left, -region.top).slices] = self._unfilled[core.slices]
            width = math.ceil(BAND * max(1, window.square.width / self.side))
            self._write(fill, window, region, target, EdgeBand(target, ~self._unfilled[region.slices], width))
        self._unfilled[window.core.slices] = False

    def result(self) -> Photo:
        return replace(self.photo, pixels=self._pixels)

    def _view(self, window: Window) -> View:
        box = window.square.within(frame_of(self._pixels))
        width, height = self._scaled_size(window)
        hole = resample_hole(self._unfilled[box.slices], (width, height))
        pixels = resample(self._pixels[box.slices], (width, height)) / white(self._pixels.dtype)
        colours = np.where(hole[..., None], np.float32(0), colour_channels(pixels, self.photo.mode))
        padding = ((0, self.side - height), (0, self.side - width))
        return View(np.pad(colours, (*padding, (0, 0)), mode="symmetric"), np.pad(hole, padding, mode="symmetric"))

    def _scaled_size(self, window: Window) -> tuple[int, int]:
        """The size, in the model's pixels, of the part of a window that lies in the photo."""
        box, scale = window.square.within(frame_of(self._pixels)), self.side / window.square.width
        return max(1, round(box.width * scale)), max(1, round(box.height * scale))

    def _write(
        self, fill: np.ndarray, window: Window, region: Box, target: np.ndarray, band: EdgeBand | None = None
    ) -> None:
        """Scale `fill` (side, side, C) to the photo, and write it where `target`, which covers `region`, is true."""
        box = window.square.within(frame_of(self._pixels))
        width, height = self._scaled_size(window)
        shown = region.within(box)  # a window without a margin does not reach the pixels around the hole
        x, y = width / box.width, height / box.height
        left, top, right, bottom = shown.moved(-box.left, -box.top)
        source = (left * x, top * y, min(right * x, width), min(bottom * y, height))
        padding = (
            (shown.top - region.top, region.bottom - shown.bottom),
            (shown.left - region.left, region.right - shown.right),
        )
        peak = white(self._pixels.dtype)
        for channel in range(fill.shape[2]):  # one at a time: a large hole in floats outweighs the photo
            small = Image.fromarray(fill[:height, :width, channel] * peak)
            large = small.resize((shown.width, shown.height), Image.Resampling.BICUBIC, source)
            plane, photo = np.pad(np.asarray(large), padding, mode="edge"), self._pixels[(*region.slices, channel)]
            if band is not None:
                band.correct(plane, photo)
            np.copyto(photo, from_unit(plane / peak, photo.dtype), where=target)


def _sparse_copy(hole: np.ndarray) -> np.ndarray:
    """A copy that takes memory for the hole's rows only: the system provides zeros when they are first written."""
    copy = np.zeros(hole.shape, bool)
    if box := bounding_box(hole):
        copy[box.slices] = hole[box.slices]
    return copy


def _match_channels(rgb: np.ndarray, colours: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """`rgb` in the channels of the photo's `colours`. A CMYK fill takes its share of black from around the hole."""
    if colours.shape[2] == 4:
        return rgb_to_cmyk(rgb, spread(colours[..., 3:], hole))
    return rgb @ LUMA[:, None] if colours.shape[2] == 1 else rgb
