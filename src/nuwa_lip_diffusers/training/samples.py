"""From examples to tensors: the crop, the hole and the caption. A sample depends on its number, and on nothing else."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..data import Example
from ..data.masks import mixed_mask
from ..models import to_pixels
from .colours import with_colour_word
from .recipes import Recipe

Tokenize = Callable[[Sequence[str]], Tensor]


class Batch(NamedTuple):
    photos: Tensor  # (B, S, S, 3) uint8
    mask: Tensor  # (B, S, S) bool, True in the hole
    text_ids: Tensor  # (B, T); T is 0 for the DF-VQGAN
    seed: Tensor  # (B,) int64, for whatever else a task decides at random about a sample
    readable: Tensor  # (B,) bool; a corrupt photo keeps its place, so that shapes stay fixed, and counts for nothing

    @property
    def pixels(self) -> Tensor:
        """(B, 3, S, S) in [-1, 1]."""
        return to_pixels(self.photos)

    def to(self, device: torch.device) -> "Batch":
        return Batch(*(part.to(device, non_blocking=True) for part in self))

    def split(self, size: int) -> list["Batch"]:
        return [Batch(*parts) for parts in zip(*(part.split(size) for part in self), strict=True)]


@dataclass(frozen=True)
class Sampler:
    """Without `augment`, the crop is the centre and the caption is left as it is."""

    recipe: Recipe
    side: int
    tokenize: Tokenize | None
    augment: bool = True

    def __call__(self, examples: Sequence[Example], first_number: int) -> tuple[Batch, dict[str, str]]:
        """The batch, and the reason for each name that could not be read."""
        shape = len(examples), self.side, self.side
        photos, masks = np.zeros((*shape, 3), np.uint8), np.zeros(shape, bool)
        captions, seeds, skipped = [""] * len(examples), [0] * len(examples), {}
        for row, example in enumerate(examples):
            try:
                photo = example.read().to_rgb()
            except ValueError as error:
                skipped[example.name] = str(error)
                continue
            rng = np.random.default_rng([self.recipe.seed if self.augment else 0, first_number + row])
            masks[row] = mixed_mask(rng, shape[1:], self.recipe.masks, self.recipe.mask_areas)
            photos[row] = self._crop(rng, photo)
            captions[row] = self._caption(rng, example.caption, photos[row], masks[row])
            seeds[row] = int(rng.integers(2**31))
        text_ids = self.tokenize(captions) if self.tokenize else torch.zeros(len(examples), 0, dtype=torch.long)
        readable = torch.from_numpy(masks.any((1, 2)))
        return Batch(
            torch.from_numpy(photos), torch.from_numpy(masks), text_ids, torch.tensor(seeds), readable
        ), skipped

    def _crop(self, rng: np.random.Generator, photo: np.ndarray) -> np.ndarray:
        """A square of 70 to 100% of the short side, mirrored half of the time, with its brightness within 10%."""
        height, width, _ = photo.shape
        length = min(height, width)
        if self.augment:
            smallest = 0.7 * length if self.recipe.enlarge else np.clip(self.side, 0.7 * length, length)
            length = round(rng.uniform(smallest, length))
        down, across = rng.random(2) if self.augment else (0.5, 0.5)
        top, left = round(down * (height - length)), round(across * (width - length))
        square = Image.fromarray(photo[top : top + length, left : left + length])
        square = square.resize((self.side, self.side), Image.Resampling.BICUBIC, reducing_gap=3)
        if not self.augment:
            return np.asarray(square)
        levels = (np.arange(256) * rng.uniform(0.9, 1.1)).round().clip(0, 255).astype(int).tolist()
        if rng.random() < 0.5:
            square = square.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return np.asarray(square.point(3 * levels))

    def _caption(self, rng: np.random.Generator, caption: str, photo: np.ndarray, mask: np.ndarray) -> str:
        if not self.augment:
            return caption
        if rng.random() < self.recipe.empty_captions:
            return ""
        return with_colour_word(caption, photo, mask) if rng.random() < self.recipe.colour_words else caption
