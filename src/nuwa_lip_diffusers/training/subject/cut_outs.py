"""The subject in each of its photos: from the photo's own mask, or else found by DINOv2 and outlined by SAM 2."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image, ImageOps
from scipy import ndimage
from torch import Tensor

from ...data import Example
from ...photos.geometry import Box, box_around
from ...selection import Selector
from ..labellers import Dino, Sight, attended, subject_scores

LONGEST_SIDE = 1024  # of a photo as it is kept
SURE = 0.25  # of the highest score; what the subject stands on or is held by scores less
RIM = 2  # pixels of the outline, which mix the subject with its old background


@dataclass(frozen=True)
class CutOut:
    name: str
    photo: np.ndarray  # uint8 (H, W, 3)
    mask: np.ndarray  # bool (H, W), True on the subject

    @property
    def sprite(self) -> Image.Image:
        """RGBA, cropped to the subject."""
        inner = ndimage.binary_erosion(self.mask, iterations=RIM)
        inner = inner if inner.any() else self.mask
        return Image.fromarray(np.dstack([self.photo, inner * np.uint8(255)])[box_around(inner, 0).slices])

    @property
    def portrait(self) -> np.ndarray:
        """uint8 (224, 224, 3): the subject alone, on grey."""
        fitted = ImageOps.pad(self.sprite, (224, 224))
        return np.array(Image.alpha_composite(Image.new("RGBA", fitted.size, "grey"), fitted).convert("RGB"))

    @property
    def is_whole(self) -> bool:
        return not (self.mask[[0, -1]].any() or self.mask[:, [0, -1]].any())


def best_first(cut_outs: Sequence[CutOut], dino: Dino, device: torch.device) -> list[CutOut]:
    """Those that the frame does not cut, and then by how like the others they are: a wrong outline comes last."""
    features = dino([torch.from_numpy(one.portrait).to(device) for one in cut_outs]).whole
    typical = (features @ features.mean(0)).tolist()
    order = sorted(range(len(cut_outs)), key=lambda row: (not cut_outs[row].is_whole, -typical[row]))
    return [cut_outs[row] for row in order]


def cut_out(examples: Sequence[Example], dino: Dino, device: torch.device) -> tuple[list[CutOut], dict[str, str]]:
    """One for each photo, and the reason for each name that has none."""
    photos: dict[str, np.ndarray] = {}
    masks: dict[str, np.ndarray] = {}
    skipped = {}
    for example in examples:
        try:
            picture = Image.fromarray(example.read().to_rgb())
            picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
            if example.regions:
                masks[example.name] = max((one.mask(picture.size[::-1]) for one in example.regions), key=np.sum)
            photos[example.name] = np.array(picture)
        except ValueError as error:
            skipped[example.name] = str(error)
    if len(masks) < len(photos):
        selector = Selector(device=device)
        sight = dino([torch.from_numpy(photo).to(device) for photo in photos.values()])
        for (name, photo), scores in zip(photos.items(), shared_subject(sight).cpu().numpy(), strict=True):
            try:
                if name not in masks:
                    masks[name] = selector(photo, box=_box_of(scores, *photo.shape[:2]), grow=False)
            except ValueError:
                masks[name] = np.zeros(photo.shape[:2], bool)
    skipped |= {name: f"found no subject in {name}" for name, mask in masks.items() if not mask.any()}
    return [CutOut(name, photo, masks[name]) for name, photo in photos.items() if name not in skipped], skipped


def shared_subject(sight: Sight) -> Tensor:
    """(B, 16, 16), positive on what draws attention in a photo and is also in the others."""
    patches, seeds = sight.patches.flatten(1, 2), attended(sight)
    if len(patches) > 1:
        # For each patch, its best match in every photo. That in its own photo is itself, which shifts all alike.
        matches = torch.stack([(patches @ other.T).amax(-1) for other in patches]).mean(0).view_as(seeds)
        typical = torch.where(seeds, matches, torch.nan).flatten(1).nanmedian(1).values
        seeds = seeds & (matches >= typical[:, None, None])
    return subject_scores(sight.patches[None], seeds[None])[0]


def _box_of(scores: np.ndarray, height: int, width: int) -> Box:
    """Around the piece with the highest `scores`; a ValueError if there is none."""
    smooth = np.asarray(Image.fromarray(scores).resize((width, height), Image.Resampling.BILINEAR))
    pieces, _ = ndimage.label(smooth > SURE * max(0, smooth.max()))
    return box_around(pieces == np.bincount(pieces.ravel(), smooth.ravel())[1:].argmax() + 1, 0)
