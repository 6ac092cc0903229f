"""From examples to tensors: the crop, the hole and the caption. A sample depends on its number, and on nothing else."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from ..data import Example
from ..data.masks import mixed_mask
from ..models import to_pixels
from ..photos.geometry import Box
from .colours import with_colour_word
from .recipes import Recipe

Tokenize = Callable[[Sequence[str]], Tensor]

REGIONS_TRIED = 4  # of a photo's own objects, for one that is large enough in the crop
SMALLEST_REGION = 0.02  # of the crop


@dataclass(frozen=True)
class Note:
    """What the host knows of a sample."""

    number: int
    prompt: str = ""
    region: np.ndarray | None = None  # (S, S) bool: an object that the data itself outlines
    region_label: str = ""
    is_page: bool = False  # a plain one, in the photo's place


class Batch(NamedTuple):
    photos: Tensor  # (B, S, S, 3) uint8
    mask: Tensor  # (B, S, S) bool, True in the hole
    text_ids: Tensor  # (B, T); T is 0 for the DF-VQGAN
    seed: Tensor  # (B,) int64, for whatever else a task decides at random about a sample
    readable: Tensor  # (B,) bool; a corrupt photo keeps its place, so that shapes stay fixed, and counts for nothing
    notes: Sequence[Note] = ()
    tokens: Tensor | None = None  # (B, G, G) int64, once the DF-VQGAN has read the photos around these holes
    features: Tensor | None = None  # (B, 16, 16, width): DINOv2's, of unit length

    @property
    def pixels(self) -> Tensor:
        """(B, 3, S, S) in [-1, 1]."""
        return to_pixels(self.photos)

    def to(self, device: torch.device) -> "Batch":
        return self._map(lambda part: part.to(device, non_blocking=True), self.notes)

    def take(self, rows: Sequence[int]) -> "Batch":
        return self._map(lambda part: part[list(rows)], [self.notes[row] for row in rows if self.notes])

    def split(self, size: int) -> list["Batch"]:
        spans = (slice(start, start + size) for start in range(0, len(self.photos), size))
        return [self._map(lambda part, span=span: part[span], self.notes[span]) for span in spans]

    @staticmethod
    def join(batches: Sequence["Batch"]) -> "Batch":
        columns = zip(*batches, strict=True)
        parts: list[Any] = [torch.cat(parts) if isinstance(parts[0], Tensor) else None for parts in columns]
        return Batch(*parts)._replace(notes=[note for batch in batches for note in batch.notes])

    def _map(self, change: Callable[..., Tensor], notes: Sequence[Note]) -> "Batch":
        parts: list[Any] = [change(part) if isinstance(part, Tensor) else part for part in self]
        return Batch(*parts)._replace(notes=notes)


@dataclass(frozen=True)
class Crop:
    square: Box
    side: int
    mirrored: bool = False

    def of(self, picture: np.ndarray) -> Image.Image:
        part = Image.fromarray(picture[self.square.slices])
        part = part.resize((self.side, self.side), Image.Resampling.BICUBIC, reducing_gap=3)
        return ImageOps.mirror(part) if self.mirrored else part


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
        notes, seeds, skipped = [Note(first_number + row) for row in range(len(examples))], [0] * len(examples), {}
        for row, example in enumerate(examples):
            rng = np.random.default_rng([self.recipe.seed if self.augment else 0, first_number + row])
            try:
                photos[row], masks[row], notes[row] = self._sample(rng, example, first_number + row)
            except ValueError as error:
                skipped[example.name] = str(error)
            seeds[row] = int(rng.integers(2**31))
        prompts = [note.prompt for note in notes]
        text_ids = self.tokenize(prompts) if self.tokenize else torch.zeros(len(examples), 0, dtype=torch.long)
        readable = torch.from_numpy(masks.any((1, 2)))
        tensors = torch.from_numpy(photos), torch.from_numpy(masks), text_ids, torch.tensor(seeds), readable
        return Batch(*tensors, notes), skipped

    def _sample(self, rng: np.random.Generator, example: Example, number: int) -> tuple[np.ndarray, np.ndarray, Note]:
        recipe, whole = self.recipe, example.read().to_rgb()
        mask = mixed_mask(rng, (self.side, self.side), recipe.masks, recipe.mask_areas)
        crop, brightness = self._choose_crop(rng, *whole.shape[:2])
        picture = crop.of(whole).point(3 * (np.arange(256) * brightness).round().clip(0, 255).astype(int).tolist())
        if self.augment and any(recipe.odd_photos):
            oddity = np.digitize(rng.random(), np.cumsum(recipe.odd_photos))
            picture = (_grey, _soft, _page, Image.Image.copy)[oddity](picture)
            if oddity == 2:
                return np.asarray(picture), mask, Note(number, is_page=True)
        photo, caption = np.asarray(picture), example.caption
        if self.augment and recipe.all_captions:
            caption = example.captions[rng.integers(len(example.captions))]
        if recipe.paired:  # which changes the caption later, together with the hole
            return photo, mask, Note(number, caption, *_choose_region(rng, example, whole.shape[:2], crop))
        return photo, mask, Note(number, self._vary_caption(rng, caption, photo, mask))

    def _choose_crop(self, rng: np.random.Generator, height: int, width: int) -> tuple[Crop, float]:
        """A square of 70 to 100% of the short side, mirrored half of the time, and a brightness within 10%."""
        length, (down, across), brightness, mirrored = min(height, width), (0.5, 0.5), 1.0, False
        if self.augment:
            smallest = 0.7 * length if self.recipe.enlarge else np.clip(self.side, 0.7 * length, length)
            length, (down, across) = round(rng.uniform(smallest, length)), rng.random(2)
            brightness, mirrored = rng.uniform(0.9, 1.1), rng.random() < 0.5
        top, left = round(down * (height - length)), round(across * (width - length))
        return Crop(Box(left, top, left + length, top + length), self.side, mirrored), brightness

    def _vary_caption(self, rng: np.random.Generator, caption: str, photo: np.ndarray, mask: np.ndarray) -> str:
        if not self.augment:
            return caption
        if rng.random() < self.recipe.empty_captions:
            return ""
        return with_colour_word(caption, photo, mask) if rng.random() < self.recipe.colour_words else caption


def _choose_region(
    rng: np.random.Generator, example: Example, shape: tuple[int, int], crop: Crop
) -> tuple[np.ndarray | None, str]:
    for index in rng.permutation(len(example.regions))[:REGIONS_TRIED]:
        region = example.regions[index]
        if (seen := np.asarray(crop.of(region.mask(shape)))).mean() >= SMALLEST_REGION:
            return seen, region.label
    return None, ""


def _grey(picture: Image.Image) -> Image.Image:
    return picture.convert("L").convert("RGB")


def _soft(picture: Image.Image) -> Image.Image:
    """As a close-up of a small hole is."""
    return picture.reduce(3).resize(picture.size, Image.Resampling.BICUBIC)


def _page(picture: Image.Image) -> Image.Image:
    return Image.new("RGB", picture.size, picture.getpixel((0, 0)))
