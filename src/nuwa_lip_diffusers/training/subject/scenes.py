"""The pictures that teach a subject: cut-outs on ever other backgrounds, framed as the pipeline frames a hole.

On its own few backgrounds, a model would learn them as part of the subject, and paint them around it as a halo.
"""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from ...photos.geometry import box_around
from .cut_outs import CutOut

SUBJECT_SIZE = 0.78  # of the hole's length. A close-up scales every hole alike, so one size is enough.
HORIZONS = 0.4  # the share of backgrounds that are two, one above the other
NARROWEST_HOLE = 0.75  # its width by its length
OWN_BACKGROUNDS = 0.65  # the share that are parts of the photos; the others are plain
RECOLOURED = 0.7  # of those parts
TRIES = 30


def background(rng: np.random.Generator, cut_outs: Sequence[CutOut], side: int) -> np.ndarray:
    """uint8 (side, side, 3)."""
    picture = _surface(rng, cut_outs, side)
    if rng.random() < HORIZONS:
        rows, columns = np.indices((side, side, 1))[:2] / side - 0.5
        below = (rows - rng.uniform(-0.25, 0.25) - rng.normal(0, 0.15) * columns) / rng.uniform(0.004, 0.05)
        picture = picture + below.clip(0, 1) * (_surface(rng, cut_outs, side) - picture)
    return picture.round().clip(0, 255).astype(np.uint8)


def centred_hole(rng: np.random.Generator, side: int, length: float) -> np.ndarray:
    """bool (side, side): a box or an ellipse that is `length` pixels long."""
    extent = rng.permutation([length, length * rng.uniform(NARROWEST_HOLE, 1)]).round()
    draw = ImageDraw.Draw(canvas := Image.new("1", (side, side)))
    (draw.ellipse, draw.rectangle)[rng.integers(2)]([*(side - extent) // 2, *(side + extent) // 2 - 1], 1)
    return np.array(canvas)


def with_subject(photo: np.ndarray, hole: np.ndarray, cut_out: CutOut) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`photo` with the subject in the middle of its `centred_hole`, a hole that hides all of it, and where it is."""
    side, sprite = len(photo), cut_out.sprite
    scale = SUBJECT_SIZE * box_around(hole, 0).longest / max(sprite.size)
    sprite = sprite.resize(
        (math.ceil(sprite.width * scale), math.ceil(sprite.height * scale)), Image.Resampling.LANCZOS
    )
    layer = Image.new("RGBA", (side, side))
    layer.paste(sprite, ((side - sprite.width) // 2, (side - sprite.height) // 2))
    subject = np.asarray(layer)[..., 3] > 0
    picture = Image.fromarray(photo)
    picture.paste(layer, mask=layer)
    return np.array(picture), hole | ndimage.binary_dilation(subject, iterations=2), subject


def _surface(rng: np.random.Generator, cut_outs: Sequence[CutOut], side: int) -> np.ndarray:
    colour = rng.uniform(25, 205) + rng.normal(0, 30, 3)
    part = _part_beside_subject(rng, cut_outs, side) if rng.random() < OWN_BACKGROUNDS else None
    if part is None:
        part = colour + _clouds(rng, side, 2) * 20 + _clouds(rng, side, 6) * rng.uniform(0, 12)
    elif rng.random() < RECOLOURED:
        part = colour + (part - part.mean((0, 1))) * rng.uniform(0.3, 1.2)
    return part


def _part_beside_subject(rng: np.random.Generator, cut_outs: Sequence[CutOut], side: int) -> np.ndarray | None:
    for _ in range(TRIES):
        source = cut_outs[int(rng.integers(len(cut_outs)))]
        length = max(1, round(rng.uniform(0.15, 0.5) * min(source.mask.shape)))
        top, left = rng.integers(np.subtract(source.mask.shape, length) + 1)
        square = np.s_[top : top + length, left : left + length]
        if not source.mask[square].any():
            part = Image.fromarray(source.photo[square]).resize((side, side), Image.Resampling.BICUBIC)
            return np.asarray(part, float)
    return None


def _clouds(rng: np.random.Generator, side: int, count: int) -> np.ndarray:
    """(side, side, 3): slightly tinted, smooth noise of about unit strength, with `count` bumps along a side."""
    noise = Image.fromarray(rng.standard_normal((count, count), np.float32))
    return np.asarray(noise.resize((side, side), Image.Resampling.BICUBIC))[..., None] * rng.normal(1, 0.3, 3)
