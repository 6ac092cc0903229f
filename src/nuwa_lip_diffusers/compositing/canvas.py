"""One result in the making: windows go out to the model, and fills come back."""

import math
from dataclasses import replace

import numpy as np

from ..photos.geometry import Box, bounding_box, box_around, frame_of, only_within, sparse_copy
from ..photos.pixels import to_unit
from .channels import continue_alpha, is_hidden, is_neutral, match_colours
from .edit import Edit, Intent
from .membrane import spread
from .pasting import enlarge, write, write_matched
from .seams import Seam
from .views import View
from .windows import Window

BAND = 4  # the width, in the model's pixels, of the band inside the mask's edge that is matched to the photo


class Canvas:
    """For each of the edit's rounds: `view` its windows, run the model, and `paste` what it decoded.

    `photo` is the result so far. The edit's own photo and hole never change.
    """

    def __init__(self, edit: Edit) -> None:
        self.edit, self.photo, self._unfilled = edit, edit.photo, edit.hole  # both are copied at the first paste
        self._views: dict[Window, View] = {}
        self._seams: dict[Window, tuple[Box, Seam]] = {}

    def view(self, window: Window) -> View:
        if window not in self._views:
            self._views[window] = View.of(self.photo, self._unfilled, window.square, self.edit.side)
        return self._views[window]

    def prepare(self, window: Window) -> None:
        """Optional: do the part of `paste` that needs no fill, while the model is at work."""
        view = self.view(window)
        if self.edit.paste_back and window not in self._seams:
            box = box_around(view.hole, 8)
            self._seams[window] = box, Seam(view.colours[box.slices], view.unknown[box.slices])

    def needs_model(self, window: Window) -> bool:
        if not self.edit.skips_plain:
            return True
        self.prepare(window)
        return not self._seams[window][1].hides_any_background

    def paste(self, window: Window, decoded: np.ndarray | None) -> None:
        """Take the decoder's whole output for a window, float32 (side, side, 3) in [-1, 1], unless it needs none."""
        self.prepare(window)
        if self.photo is self.edit.photo:
            self.photo = replace(self.photo, pixels=self.photo.pixels.copy())
            self._unfilled = sparse_copy(self._unfilled)
        view = self._views.pop(window)
        fill = self._colours(view, decoded, self._seams.pop(window, None))
        if not self.edit.paste_back:
            for channel, plane in enumerate(fill):
                write(enlarge(plane, view.shows, view.shows), self.photo.pixels[(*view.shows.slices, channel)], True)
        if core := bounding_box(self._unfilled, window.core):
            if self.edit.paste_back:
                self._paste_colours(fill, view, core)
            if view.alpha is not None:
                alpha = np.ones_like(view.alpha) if self._asked else continue_alpha(view.alpha, view.hole)
                large = enlarge(view.unpadded(alpha), view.shows, core)
                write(large, self.photo.pixels[(*core.slices, -1)], self._unfilled[core.slices])
        self._unfilled[window.core.slices] = False

    def fade_to_original(self, share: float) -> None:
        """Mix that share of the edit's photo back into the hole."""
        if self.photo is not self.edit.photo and (box := bounding_box(self.edit.hole)):
            for channel in range(self.photo.pixels.shape[2]):
                new, old = (photo.pixels[(*box.slices, channel)] for photo in (self.photo, self.edit.photo))
                write(share * to_unit(old) + (1 - share) * to_unit(new), new, self.edit.hole[box.slices])

    @property
    def _asked(self) -> bool:
        return self.edit.intent is not Intent.REMOVE

    def _colours(self, view: View, decoded: np.ndarray | None, seam: tuple[Box, Seam] | None) -> np.ndarray:
        """The fill (C, h, w) at `view.size`, in the photo's colour channels."""
        if decoded is None:
            fill = spread(view.colours, view.unknown)
        else:
            grey = self.edit.stays_grey if self._asked else is_neutral(view.colours[~view.unknown][:, :3])
            fill = match_colours(decoded / 2 + 0.5, view.colours, view.unknown, grey and self.edit.paste_back)
        if seam is not None:
            box = seam[0].slices
            fill[box] = seam[1].blend(fill[box], keep_subject=self._asked)
        return np.moveaxis(view.unpadded(fill), 2, 0)

    def _paste_colours(self, fill: np.ndarray, view: View, core: Box) -> None:
        region = core.grown(2).within(frame_of(self._unfilled))  # with the pixels that the fill must meet
        pixels, target = self.photo.pixels[region.slices], only_within(self._unfilled, core, region)
        known = ~self._unfilled[region.slices] & ~is_hidden(pixels, self.photo.mode)
        width = math.ceil(BAND * max(1, view.shows.width / view.size[0]))
        write_matched((enlarge(plane, view.shows, region) for plane in fill), pixels, target, known, width)
