"""The whole state of an edit at one moment. A step never changes: each action makes the next one from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..photos import Photo, extend_canvas
from ..photos.geometry import Box
from .marks import Marks
from .pictures import Picture
from .selecting import Query


@dataclass(frozen=True)
class Fill:
    picture: Picture
    model: int  # its place among the server's models
    seed: int


@dataclass(frozen=True, eq=False)
class Offer:
    """The fills of `marks` on `before`. They differ from it only in `box`."""

    before: Picture
    marks: Marks
    box: Box
    fills: tuple[Fill, ...]


@dataclass(frozen=True)
class Selection:
    """What the next click refines: the marks are those from `before` and the answer to `query`."""

    before: Marks
    query: Query


@dataclass(frozen=True, eq=False)
class Step:
    """With an `offer`, `picture` is the chosen one of its fills, so there is no fill to keep or to forget to keep."""

    name: str
    picture: Picture
    marks: Marks
    offer: Offer | None = None
    selection: Selection | None = None
    blank_around: Box | None = None  # on an extended canvas that is not filled yet, where the photo is

    @classmethod
    def opened(cls, name: str, photo: Photo, folder: Path, hole: np.ndarray | None = None) -> "Step":
        hole = np.zeros(photo.pixels.shape[:2], bool) if hole is None else hole
        return cls(name, Picture.store(photo, folder), Marks(hole))

    def marked(self, hole: np.ndarray, selection: Selection | None = None) -> "Step":
        """With `hole`, bool (H, W), as its marks. Blank canvas stays marked."""
        if self.blank_around is not None:
            inside, hole = hole[self.blank_around.slices], np.ones_like(hole)
            hole[self.blank_around.slices] = inside
        return replace(self, marks=Marks(hole), selection=selection)

    def extended(self, sides: Sequence[int], folder: Path) -> "Step":
        """`sides` are pixels for the left, top, right and bottom."""
        photo, hole = extend_canvas(self.picture.read(), *sides, mask_image=self.marks.read())
        blank_around = (self.blank_around or self.picture.frame).moved(*sides[:2])
        return replace(Step.opened(self.name, photo, folder, hole), blank_around=blank_around)

    def filled(self, offer: Offer, used: Marks) -> "Step":
        """With the offer's first fill. What was marked while it was being made stays marked."""
        return Step(self.name, offer.fills[0].picture, Marks(self.marks.read() & ~used.read()), offer)
