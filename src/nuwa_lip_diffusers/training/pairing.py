"""Choosing a hole and its prompt together, so that a prompt always says what the hole hides.

Masks are bool (S, S). With holes at random, a caption seldom describes the hole, and a model learns to ignore it.
"""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from ..photos.geometry import bounding_box, box_around

# The shares of holes over the subject and beside it. The rest lie anywhere.
OBJECT_HOLES, CAPTIONED_HOLES, SCENE_HOLES = (0.54, 0.18), (0.34, 0.26), (0.16, 0.28)
SHORT_PROMPT = 4  # words; a caption of at most these names a class
SUBJECT_AREAS = (0.02, 0.85)  # outside these, a photo has no subject
WIDENING = (0.01, 0.08)  # of the side
NAMED_MATERIALS = 0.4  # of the holes beside the subject
BORROWED_OUTLINES = 0.15  # of the holes anywhere, so that a mask's shape tells nothing
HIDDEN, MET = 0.7, 0.2  # shares of the subject that lie in a hole
SMALLEST_HOLE = 16  # pixels


class Shows(Enum):
    """What a hole hides, and so what its prompt must name."""

    SUBJECT = auto()
    MATERIAL = auto()
    NOTHING = auto()  # the prompt is empty


@dataclass(frozen=True)
class Scene:
    subject: np.ndarray | None
    caption: str  # or the class of the data's own object
    is_object: bool  # False if the subject is only the most striking part of a landscape

    @property
    def names_a_class(self) -> bool:
        return 0 < len(self.caption.split()) <= SHORT_PROMPT

    @property
    def hole_shares(self) -> tuple[float, float]:
        if self.caption and not self.names_a_class:
            return CAPTIONED_HOLES
        return OBJECT_HOLES if self.is_object else SCENE_HOLES


def outline_of(scores: np.ndarray, side: int) -> np.ndarray | None:
    """The largest piece where the patches' `scores` are positive, if its size is that of a subject."""
    pieces, count = ndimage.label(scores > 0)
    if not count:
        return None
    others = (pieces > 0) & (pieces != np.bincount(pieces.ravel())[1:].argmax() + 1)
    smooth = Image.fromarray(np.where(others, -scores, scores)).resize((side, side), Image.Resampling.BILINEAR)
    outline = np.asarray(smooth) > 0
    return outline if SUBJECT_AREAS[0] <= outline.mean() <= SUBJECT_AREAS[1] else None


def choose_hole(rng: np.random.Generator, scene: Scene, random_mask: np.ndarray) -> tuple[np.ndarray, Shows]:
    if (subject := scene.subject) is None:
        return random_mask, _material_or_nothing(rng)
    place = np.digitize(rng.random(), np.cumsum(scene.hole_shares))
    if place == 0:
        return hole_over(rng, subject), Shows.SUBJECT
    if place == 1 and (beside := random_mask & ~_widened(rng, subject)).sum() >= SMALLEST_HOLE:
        return beside, _material_or_nothing(rng)
    hole = random_mask
    if rng.random() < BORROWED_OUTLINES:
        hole = np.roll(np.rot90(subject, int(rng.integers(1, 4))), rng.integers(len(subject), size=2), (0, 1))
    covered = hole[subject].mean()
    named = covered >= HIDDEN or (covered >= MET and scene.names_a_class and rng.random() < 0.5)
    return hole, Shows.SUBJECT if named else Shows.NOTHING


def hole_over(rng: np.random.Generator, subject: np.ndarray) -> np.ndarray:
    """Its widened outline, box or ellipse."""
    hole, form = _widened(rng, subject), rng.integers(3)
    box = box_around(hole, 0)
    if form == 1:
        hole[box.slices] = True
    elif form == 2:
        ImageDraw.Draw(canvas := Image.fromarray(hole)).ellipse(box.grown(box.longest // 16), 1)
        hole = np.array(canvas)
    return hole


def is_whole(subject: np.ndarray) -> bool:
    """Whether the frame cuts nothing off, and leaves background on every side."""
    box, side = bounding_box(subject), len(subject)
    return box is not None and min(box.left, box.top, side - box.right, side - box.bottom) >= max(2, side // 32)


def _widened(rng: np.random.Generator, subject: np.ndarray) -> np.ndarray:
    return ndimage.maximum_filter(subject, 1 + 2 * max(1, round(rng.uniform(*WIDENING) * len(subject))))


def _material_or_nothing(rng: np.random.Generator) -> Shows:
    return Shows.MATERIAL if rng.random() < NAMED_MATERIALS else Shows.NOTHING
