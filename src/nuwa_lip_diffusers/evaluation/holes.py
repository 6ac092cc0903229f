"""Holes as a retoucher paints them, on untouched parts of a large photo, uint8 (H, W, 3)."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from ..photos.geometry import Box, frame_of
from .naming import NOUNS, prompt_for

REMOVALS = ((50, 140), (140, 380), (380, 1000))  # one hole with its length in each range, in pixels
BLEMISHES = {"speck": 8, "spot": 32, "wire": 300}
WIRE_WIDTH = 5
INSERTIONS = (140, 600)
PLAIN = 4  # levels: an area is plain if, grain apart, nothing in it stands out by more
TRIES = 60


class Hole(NamedTuple):
    kind: str
    box: Box
    shape: np.ndarray  # bool, as large as `box`
    prompt: str = ""
    blemish: bool = False


def retouching_holes(photo: np.ndarray, rng: np.random.Generator) -> Iterator[Hole]:
    """Three objects and a wire anywhere, and each of `BLEMISHES` if the photo has a plain area for it."""
    for lengths in REMOVALS:
        shape = _object(photo, rng, lengths)
        yield Hole(f"{shape.shape[1]} x {shape.shape[0]}", _place(photo, shape, rng), shape)
    wire = _wire(min(2 * BLEMISHES["wire"], photo.shape[1] // 2), photo)
    yield Hole("wire", _place(photo, wire, rng), wire)
    for kind, length in BLEMISHES.items():
        length = min(length, min(photo.shape[:2]) // 2)
        shape = _wire(length, photo) if kind == "wire" else _ellipse(length, length)
        places = (_place(photo, shape, rng) for _ in range(TRIES))
        if box := next((box for box in places if _relief(photo, box.grown(24)) < PLAIN), None):
            yield Hole(f"{kind} on a plain area", box, shape, blemish=True)


def insertion_holes(photo: np.ndarray, rng: np.random.Generator, number: int) -> Iterator[Hole]:
    """Two nouns and an empty prompt on each of two backgrounds. The nouns go round from one photo to the next."""
    nouns = (NOUNS[(4 * number + index + number // 4) % len(NOUNS)] for index in range(4))
    for kind, choose in (("plain", min), ("busy", max)):
        for prompt in (prompt_for(next(nouns)), prompt_for(next(nouns)), ""):
            shape = _object(photo, rng, INSERTIONS)
            places = [_place(photo, shape, rng) for _ in range(4)]
            yield Hole(kind, choose(places, key=lambda box: photo[box.slices].std((0, 1)).mean()), shape, prompt)


def _object(photo: np.ndarray, rng: np.random.Generator, lengths: tuple[int, int]) -> np.ndarray:
    width = min(round(np.exp(rng.uniform(*np.log(lengths)))), min(photo.shape[:2]) // 2)
    height = round(width * rng.uniform(0.7, 1))
    return _ellipse(width, height) if rng.random() < 0.6 else np.ones((height, width), bool)


def _ellipse(width: int, height: int) -> np.ndarray:
    shape = Image.new("1", (width, height))
    ImageDraw.Draw(shape).ellipse((0, 0, width - 1, height - 1), 1)
    return np.array(shape)


def _wire(length: int, photo: np.ndarray) -> np.ndarray:
    shape = Image.new("1", (length, min(length // 6 + WIRE_WIDTH, len(photo))))
    ImageDraw.Draw(shape).line((0, WIRE_WIDTH // 2, length, shape.height - WIRE_WIDTH // 2), 1, WIRE_WIDTH)
    return np.array(shape)


def _place(photo: np.ndarray, shape: np.ndarray, rng: np.random.Generator) -> Box:
    top, left = rng.integers(np.subtract(photo.shape[:2], shape.shape) + 1).tolist()
    return frame_of(shape).moved(left, top)


def _relief(photo: np.ndarray, box: Box) -> float:
    part = photo[box.within(frame_of(photo)).slices].astype(np.float32)
    fine, coarse = (ndimage.uniform_filter(part, width, axes=(0, 1)) for width in (5, 25))
    return float(np.abs(fine - coarse).max())
