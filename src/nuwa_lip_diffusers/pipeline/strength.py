"""`strength` below 1: how what lies under the mask steers the fill."""

from numbers import Real

import torch
from torch import Tensor

# At strength 0.5, the logits that a code loses for being an average distance from the photo's. Guidance spreads the
# logits out, so the pull grows with it.
PULL, PULL_PER_GUIDANCE = 5, 2.2
SKETCH_BELOW = 0.95  # scripts pass 0.99 to mean 1
FADE_BELOW = 0.25  # here the tokens are nearly the photo's own, so what is left to regain is its pixels


def check_strength(strength: float) -> None:
    if not isinstance(strength, Real) or not 0 <= strength <= 1:
        raise ValueError(f"strength must be from 0 to 1, not {strength!r}.")


def lean_towards(latents: Tensor, codebook: Tensor, strength: float, guidance_scale: float) -> Tensor:
    """What to add to the logits (B, N, codes) to favour the codes (codes, D) near `latents` (B, D, G, G)."""
    codebook = codebook.float()
    distances = torch.cdist(latents.float().flatten(2).mT, codebook[None]).square() / (2 * codebook.var(0).sum())
    return -(PULL + PULL_PER_GUIDANCE * guidance_scale) * (1 - strength) / max(strength, 0.01) * distances


def share_of_original(strength: float) -> float:
    return max(0.0, 1 - strength / FADE_BELOW)
