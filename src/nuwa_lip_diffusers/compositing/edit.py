"""What is to be done to one photo. It is planned once, however many results are drawn."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np

from ..photos import Photo
from ..photos.pixels import colour_channels, to_unit
from .channels import is_black_and_white, is_hidden
from .views import View
from .windows import Window

SAMPLE_SIDE = 256  # whether a photo has colour is judged on about this many pixels a side


class Intent(Enum):
    """What a fill is for, which decides how far it may differ from its surroundings."""

    REMOVE = auto()  # nothing was asked for, so whatever stands out is a mistake
    BACKGROUND = auto()  # such as "grass": it should match the photo's own, if the photo has any
    SUBJECT = auto()  # an object or a sketch, whose shape is the model's alone


@dataclass(frozen=True, eq=False)
class Edit:
    """Fill `hole`, bool (H, W), with a model that sees `side` x `side` pixels, one list of `rounds` after another."""

    photo: Photo
    hole: np.ndarray
    side: int
    rounds: list[list[Window]]
    intent: Intent = Intent.REMOVE
    wants_colour: bool = False  # even in a black-and-white photo
    paste_back: bool = True  # False replaces whole windows
    skips_plain: bool = False  # a hole in a plain area is filled without the model

    @cached_property
    def stays_grey(self) -> bool:
        sample = np.s_[:: 1 + len(self.hole) // SAMPLE_SIDE, :: 1 + self.hole.shape[1] // SAMPLE_SIDE]
        pixels, mode = self.photo.pixels[sample], self.photo.mode
        colours, known = colour_channels(pixels, mode), ~self.hole[sample] & ~is_hidden(pixels, mode)
        return not self.wants_colour and is_black_and_white(to_unit(colours[known][:, :3]))

    def intact_view(self, window: Window) -> View:
        """With what lies under the mask."""
        return View.of(self.photo, np.zeros(self.hole.shape, bool), window.square, self.side)
