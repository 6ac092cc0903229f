"""Inputs that the tests share: the reference cases, and seeded ones for the 96 px test pipeline."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from nuwa_lip_diffusers.models import blank

REFERENCE = Path(__file__).with_name("reference")
SIDE = 96


class Case(dict):
    """A reference file's tensors with a batch dimension, and its inputs as the models take them."""

    def __init__(self, name):
        super().__init__({key: value[None] for key, value in load_file(REFERENCE / f"{name}.safetensors").items()})
        self.pixels = self["image"].permute(0, 3, 1, 2) / 255 * 2 - 1
        self.mask = self["mask"] > 0
        self.blanked = blank(self.pixels, self.mask)
        self.photo_and_mask = self["image"][0].numpy(), self["mask"][0].numpy()


def seeded(seed):
    return torch.Generator().manual_seed(seed)


def photo(seed=0, side=SIDE):
    return np.random.default_rng(seed).integers(0, 256, (side, side, 3), dtype=np.uint8)


def mask(seed=0, side=SIDE):
    """A few boxes and thin strokes, off the cell grid."""
    rng, hole = np.random.default_rng(seed), np.zeros((side, side), bool)
    for _ in range(rng.integers(1, 5)):
        top, left = rng.integers(0, side - 1, 2)
        height, width = rng.choice([1, 3, side // 5, side // 2], 2)
        hole[top : top + height, left : left + width] = True
    return hole


def tokens_of(pipeline, seed=0, prompt="a cat", **options):
    side = pipeline.transformer.config.image_size
    options = {"generator": seeded(seed), "output_type": "latent"} | options
    return pipeline(photo(seed, side), mask(seed, side), prompt, **options).images.cpu()
