"""The fixed set of samples that a subject's fine-tune goes through, each read by the frozen parts only once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...data.masks import mixed_mask
from ...models import Context
from ..nouns import MATERIALS, THINGS
from ..recipes import RETOUCHING_MASKS
from ..samples import Batch, Note, Tokenize
from .cut_outs import CutOut
from .scenes import background, centred_hole, with_subject

SOFTNESS = 0.2  # a code that is further from a latent by this share of the usual squared error is e times less likely


class Picture(NamedTuple):
    photo: np.ndarray  # uint8 (S, S, 3)
    hole: np.ndarray  # bool (S, S)
    prompt: str
    subject: np.ndarray | None = None  # bool (S, S), if it is to be learnt
    background: np.ndarray | None = None  # then also the photo without it

    def as_batch(self, tokenize: Tokenize) -> Batch:
        parts = torch.from_numpy(self.photo)[None], torch.from_numpy(self.hole)[None], tokenize([self.prompt])
        return Batch(*parts, torch.tensor([0]), torch.tensor([True]), [Note(0, self.prompt)])


@dataclass(frozen=True)
class Studio:
    """Makes the pictures to learn from."""

    rng: np.random.Generator
    cut_outs: Sequence[CutOut]  # whose photos give the backgrounds
    phrase: str
    margin: float  # around a hole, as a share of it

    def scene(self, view: CutOut, side: int) -> Picture:
        bare = self.removal(side)
        photo, hole, subject = with_subject(bare.photo, bare.hole, view)
        return Picture(photo, hole, self.phrase, subject, bare.photo)

    def removal(self, side: int) -> Picture:
        hole = centred_hole(self.rng, side, side / (1 + 2 * self.margin))
        return Picture(background(self.rng, self.cut_outs, side), hole, "")

    def rehearsal(self, number: int, views: Sequence[CutOut], side: int) -> Picture:
        """Four kinds take turns. They leave the phrase as the only thing that calls up the subject."""
        turn, kind = divmod(number, 4)
        if kind == 0:
            return self.scene(views[turn % len(views)], side)._replace(prompt="", subject=None)
        picture = self.removal(side)
        if kind == 1:
            return picture._replace(hole=mixed_mask(self.rng, (side, side), RETOUCHING_MASKS, (0.1, 0.5)))
        others = [words for words in (*THINGS, *MATERIALS) if words.split()[-1] not in self.phrase.lower().split()]
        return picture._replace(prompt=str(self.rng.choice(others))) if kind == 3 else picture


@dataclass(frozen=True)
class Exercise:
    """One sample of N cells."""

    batch: Batch  # with its tokens
    targets: Tensor  # (N, codebook_size): the probabilities to learn
    subject: Tensor | None = None  # (1, G, G) bool; None in a rehearsal
    context: Context | None = None  # None if there is no room to keep it


def near_codes(latents: Tensor, codebook: Tensor) -> Tensor:
    """Targets (N, codebook_size) for `latents` (width, G, G). Near codes look alike, so a sample teaches them all."""
    distances = torch.cdist(latents.flatten(1).T, codebook).square()
    return (-distances / (SOFTNESS * distances.amin(1).mean() + 1e-12)).softmax(1)
