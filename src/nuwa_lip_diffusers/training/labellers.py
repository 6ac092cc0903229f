"""The frozen models that label photos for training: DINOv2 finds the subject, and CLIP names what is there."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import CLIPModel, CLIPTokenizer, Dinov2Model
from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from transformers.utils.constants import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from ..pipeline.prompts import tokenize
from ..selection.weights import fetch_weights
from .nouns import MATERIALS, THINGS

DINO = "facebook/dinov2-small"
DINO_PATCHES = 16  # along one side
SORTING_ROUNDS = 3


class Sight(NamedTuple):
    """What DINOv2 makes of B pictures. Features have unit length."""

    whole: Tensor  # (B, width), the class token
    patches: Tensor  # (B, 16, 16, width)
    attention: Tensor  # (B, 16, 16), from the class token in the last layer


class Dino:
    def __init__(self, model: Dinov2Model | None = None) -> None:
        self.model = model or Dinov2Model.from_pretrained(fetch_weights(DINO))
        self.model.eval().set_attn_implementation("eager")  # the others return no attention

    @torch.no_grad()
    def __call__(self, pictures: Tensor | Sequence[Tensor]) -> Sight:
        """`pictures` are uint8 (H, W, 3), and are squeezed into squares."""
        side, grid = DINO_PATCHES * self.model.config.patch_size, (DINO_PATCHES, DINO_PATCHES)
        pixels = _prepare(pictures, side, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
        output = self.model.to(pixels.device)(pixels, output_attentions=True)
        features, attention = F.normalize(output.last_hidden_state.float(), dim=-1), output.attentions[-1][:, :, 0, 1:]
        return Sight(features[:, 0], features[:, 1:].unflatten(1, grid), attention.float().mean(1).unflatten(1, grid))


def subject_scores(patches: Tensor, seeds: Tensor) -> Tensor:
    """(B, K, 16, 16), positive on the one subject that each row's K pictures share.

    From the bool `seeds`, `patches` (B, K, 16, 16, width) go to the nearer of two means: the subject's and the rest's.
    """
    inner = F.pad(torch.ones_like(seeds[..., 1:-1, 1:-1]), (1, 1, 1, 1))  # the border counts as rest
    for _ in range(SORTING_ROUNDS):
        chosen = (seeds & inner)[..., None]
        subject, rest = (F.normalize((patches * side).sum((1, 2, 3), True), dim=-1) for side in (chosen, ~chosen))
        scores = (patches * (subject - rest)).sum(-1)
        seeds = scores > 0
    return scores


def attended(sight: Sight) -> Tensor:
    """(B, 16, 16) bool: the patches that get more than their share of attention."""
    return sight.attention > sight.attention.mean((1, 2), keepdim=True)


class Namer:
    def __init__(self, clip: CLIPModel, tokenizer: CLIPTokenizer) -> None:
        self.clip = clip
        captions = [f"a photo of {words}" for words in (*THINGS, *MATERIALS)]
        ids = tokenize(tokenizer, captions, self.clip.config.text_config, warn=False)
        ids = ids[:, : int(ids.count_nonzero(1).max())]  # the tower is causal, so padding only costs time
        with torch.no_grad():
            self.texts = F.normalize(self.clip.text_projection(self.clip.text_model(ids).pooler_output).float())

    @torch.no_grad()
    def __call__(self, pictures: Sequence[Tensor], among: Sequence[str]) -> list[str]:
        """For each picture, uint8 (H, W, 3), the best of some `THINGS` and `MATERIALS`."""
        pixels = _prepare(pictures, self.clip.config.vision_config.image_size, OPENAI_CLIP_MEAN, OPENAI_CLIP_STD)
        clip, rows = self.clip.to(pixels.device), {words: row for row, words in enumerate((*THINGS, *MATERIALS))}
        seen = clip.visual_projection(clip.vision_model(pixels).pooler_output).float().cpu()
        return [among[index] for index in (seen @ self.texts[[rows[words] for words in among]].T).argmax(1)]


def _prepare(pictures: Tensor | Sequence[Tensor], side: int, mean: Sequence[float], std: Sequence[float]) -> Tensor:
    """(B, 3, side, side), on the pictures' device. transformers' processors would take them through the host."""
    groups = [pictures] if isinstance(pictures, Tensor) else [picture[None] for picture in pictures]
    pixels = torch.cat(
        [F.interpolate(one.movedim(-1, 1) / 255, side, mode="bilinear", antialias=True) for one in groups]
    )
    return (pixels - pixels.new_tensor(mean)[:, None, None]) / pixels.new_tensor(std)[:, None, None]
