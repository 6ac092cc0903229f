"""Planning a photo's edit: what is healed without the model, and the windows in which the model sees the rest."""

from dataclasses import dataclass, replace
from itertools import chain
from numbers import Integral

import numpy as np

from ..compositing import Edit, Framing, Intent, Window, heal, plan_rounds, plan_single
from ..photos import Photo
from ..photos.geometry import Box
from .strength import SKETCH_BELOW
from .wording import Prompting, names_a_colour

MOST_REMOVED = 0.5  # of a photo, in small windows: beyond it the detail stage has too little to take from


@dataclass(frozen=True)
class EditPlanner:
    """The fields are the call's arguments, and the checkpoint's `image_size` and `prompting`."""

    image_size: int
    prompting: Prompting
    window_size: int | None
    margin: int | None
    strength: float
    paste_back: bool
    detail: bool
    single_window: bool

    def __post_init__(self) -> None:
        sizes = [size for size in (self.prompting.small_window, self.image_size) if size]
        if self.window_size is not None and not (isinstance(self.window_size, Integral) and self.window_size in sizes):
            raise ValueError(f"This model's window_size is {' or '.join(map(str, sizes))}, not {self.window_size!r}.")

    def __call__(self, photo: Photo, hole: np.ndarray, prompt: str | None) -> Edit:
        """`prompt` is None if only its embedding is known."""
        sketch = self.strength < SKETCH_BELOW
        intent = Intent.SUBJECT if sketch or prompt is None else self.prompting.intent(prompt)
        if model_is_optional := self._may_take_shortcuts and intent is Intent.REMOVE:
            photo, hole = heal(photo, hole)
        side, rounds = self._windows(hole, intent)
        wants_colour = sketch or names_a_colour(prompt or "")
        return Edit(photo, hole, side, rounds, intent, wants_colour, self.paste_back, skips_plain=model_is_optional)

    @property
    def _may_take_shortcuts(self) -> bool:
        """Not if the caller chose the windows, or wants to see the model's own work."""
        unchosen = self.window_size is None and self.margin is None and not self.single_window
        return unchosen and self.detail and self.paste_back and self.strength == 1

    def _windows(self, hole: np.ndarray, intent: Intent) -> tuple[int, list[list[Window]]]:
        """The side at which the model sees them, and the rounds."""
        enlarges = intent is Intent.SUBJECT and max(hole.shape) > self.image_size  # a small photo keeps its scale
        close_up = self.prompting.close_up if enlarges else None
        framing = Framing(self.window_size or self.image_size, self.margin, close_up)
        if self.single_window:
            return framing.side, [[plan_single(hole, framing)]]
        if not (self._may_take_shortcuts and (small := self.prompting.small_window)):
            return framing.side, plan_rounds(hole, framing) if self.strength else []
        in_small = plan_rounds(hole, replace(framing, side=small))
        # A removal needs only its layout from the model, and the detail stage reads that at about this size.
        if intent is Intent.REMOVE and np.count_nonzero(hole) <= MOST_REMOVED * hole.size:
            return small, in_small
        # Anything else is drawn worse on fewer cells, and cut up it would be drawn once in each window.
        in_whole = plan_rounds(hole, framing)
        if _scales(in_small, small) == _scales(in_whole, framing.side):
            return small, in_small
        return framing.side, in_whole


def _scales(rounds: list[list[Window]], side: int) -> dict[Box, float]:
    """How much each part of the hole is enlarged for the model."""
    return {window.core: side / window.square.width for window in chain.from_iterable(rounds)}
