"""From a batch of crops to one whose holes and prompts belong together. The labellers run on the training device."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..hub.open_clip import load_open_clip
from ..photos.geometry import box_around, scale_hole
from .colours import with_colour_word
from .labellers import Dino, Namer, attended, subject_scores
from .nouns import MATERIALS, THINGS, with_article
from .pairing import SHORT_PROMPT, Scene, Shows, choose_hole, hole_over, is_whole, outline_of
from .recipes import Recipe
from .samples import Batch, Note, Tokenize
from .shrinking import rearranged, resized, zoom_out


@dataclass
class Labeller:
    """It loads each model when that is first needed: fine-tuning on captioned photos never needs CLIP."""

    recipe: Recipe
    tokenize: Tokenize

    @cached_property
    def dino(self) -> Dino:
        return Dino()

    @cached_property
    def namer(self) -> Namer:
        return Namer(*load_open_clip())

    def __call__(self, batch: Batch, side: int, augment: bool = True) -> Batch:
        """`batch` at `side` pixels, with features. Without `augment`, every subject gets a hole over it."""
        rngs = [np.random.default_rng(seed) for seed in batch.seed.tolist()]
        sight = self.dino(batch.photos)
        scores = subject_scores(sight.patches[:, None], attended(sight)[:, None])[:, 0].cpu().numpy()
        subjects = [_subject(note, found, side) for note, found in zip(batch.notes, scores, strict=True)]
        scenes = self._scenes(batch, subjects, rngs)

        photos, features = resized(batch.photos, side), sight.patches
        may_shrink = augment and side == batch.photos.shape[1]
        for row, (rng, subject) in enumerate(zip(rngs, subjects, strict=True)):
            if may_shrink and subject is not None and is_whole(subject) and rng.random() < self.recipe.smaller_subjects:
                sources = zoom_out(rng, subject)
                photos[row], features[row] = (rearranged(grid[row], sources, side) for grid in (photos, features))
                scenes[row] = replace(scenes[row], subject=scale_hole(subject[np.ix_(*sources)], (side, side)))
        photos = photos.round().byte()

        stride = batch.photos.shape[1] // side
        choices = [
            choose_hole(rng, scene, mask) if augment else _fixed_hole(rng, scene, mask)
            for rng, scene, mask in zip(rngs, scenes, batch.mask[:, ::stride, ::stride].cpu().numpy(), strict=True)
        ]
        prompts = self._prompts(batch, photos, scenes, choices)
        if augment and self.recipe.colour_words:
            for row, photo in enumerate(photos.cpu().numpy()):
                if 0 < len(prompts[row].split()) <= SHORT_PROMPT and rngs[row].random() < self.recipe.colour_words:
                    (hole, shows), subject = choices[row], scenes[row].subject
                    region = subject if subject is not None and shows is Shows.SUBJECT else hole
                    prompts[row] = with_colour_word(prompts[row], photo, region)
        mask = torch.from_numpy(np.stack([hole for hole, _ in choices])).to(photos.device)
        return batch._replace(
            photos=photos,
            mask=mask & batch.readable[:, None, None],
            text_ids=self.tokenize(prompts).to(photos.device),
            notes=[Note(note.number, prompt) for note, prompt in zip(batch.notes, prompts, strict=True)],
            features=features,
        )

    def _scenes(self, batch: Batch, subjects: list[np.ndarray | None], rngs: list[np.random.Generator]) -> list[Scene]:
        """The data's own class for a subject comes first, then its caption, then CLIP's noun."""
        scenes, unnamed, readable = [], {}, batch.readable.tolist()
        for row, (note, subject, rng) in enumerate(zip(batch.notes, subjects, rngs, strict=True)):
            scenes.append(Scene(subject, with_article(note.region_label) or note.prompt, is_object=True))
            by_clip = not note.prompt or rng.random() < self.recipe.clip_prompts
            if by_clip and subject is not None and not note.region_label and readable[row]:
                unnamed[row] = subject
        for row, words in self._name(batch.photos, unnamed, (*THINGS, *MATERIALS)).items():
            scenes[row] = Scene(subjects[row], words, is_object=words in THINGS)
        return scenes

    def _prompts(
        self, batch: Batch, photos: Tensor, scenes: list[Scene], choices: list[tuple[np.ndarray, Shows]]
    ) -> list[str]:
        prompts, unnamed = [], {}
        for row, (note, scene, (hole, shows)) in enumerate(zip(batch.notes, scenes, choices, strict=True)):
            # Where there is no subject, a caption is about the whole photo, and so about any hole.
            described = shows is Shows.SUBJECT or (shows is Shows.MATERIAL and scene.subject is None)
            prompts.append(scene.caption if described else "")
            if shows is Shows.MATERIAL and self.recipe.clip_prompts and not note.is_page and not prompts[-1]:
                unnamed[row] = hole
        materials = self._name(photos, unnamed, MATERIALS)
        return [materials.get(row, prompt) for row, prompt in enumerate(prompts)]

    def _name(self, photos: Tensor, regions: dict[int, np.ndarray], among: tuple[str, ...]) -> dict[int, str]:
        """By row. A region may be of a smaller copy of its photo."""
        parts = []
        for row, region in regions.items():
            left, top, right, bottom = (edge * photos.shape[1] // len(region) for edge in box_around(region, 2))
            parts.append(photos[row, top:bottom, left:right])
        return dict(zip(regions, self.namer(parts, among), strict=True)) if parts else {}


def _subject(note: Note, scores: np.ndarray, side: int) -> np.ndarray | None:
    if note.region is not None:
        return scale_hole(note.region, (side, side))
    return None if note.is_page else outline_of(scores, side)


def _fixed_hole(rng: np.random.Generator, scene: Scene, random_mask: np.ndarray) -> tuple[np.ndarray, Shows]:
    return (random_mask, Shows.MATERIAL) if scene.subject is None else (hole_over(rng, scene.subject), Shows.SUBJECT)
