"""The coarsest level: matching the hole's patches, and rebuilding it from their slopes."""

import torch
from torch import Tensor

from ..edit import Intent
from .matching import Search, pixel_weights, refine
from .patches import SHARPNESS, Grid
from .poisson import integrate, slopes_of
from .pyramid import Level
from .trust import Trust, smeared, trust_in_fill

ROUNDS = 3  # of matching and rebuilding


def lay_out(level: Level, grid: Grid, search: Search, intent: Intent, scarce: bool) -> tuple[Tensor, Tensor, Trust]:
    """The picture of the level's box, its matches, and where the fill stays. With `scarce` sources, it all does."""
    fill, hole = level.in_box(level.image), level.in_box(level.hole)
    weights, slopes = pixel_weights(level, grid), slopes_of(level.image)

    def match(picture: Tensor) -> Tensor:
        return refine(level, grid, search.best(picture, weights), picture)

    def build(matches: Tensor, trust: Trust) -> tuple[Tensor, Tensor]:
        for index in range(1, ROUNDS + 1):
            wanted = grid.paint(slopes, matches, SHARPNESS * index / ROUNDS).lerp_(slopes_of(fill), trust.kept)
            guide = fill.lerp(grid.paint(level.image, matches), trust.dropped * (1 - trust.kept))
            picture = integrate(wanted, guide, hole).lerp_(fill, trust.kept)
            if index < ROUNDS:
                matches = match(picture)
        return picture, matches

    first = match(fill)
    trust = trust_in_fill(level, grid, first, intent)
    if scarce:
        return fill, first, trust._replace(kept=torch.ones_like(trust.kept))
    picture, matches = build(first, trust)
    if intent is Intent.REMOVE:
        failed = smeared(level, grid, slopes_of(picture) - grid.paint(slopes, matches, SHARPNESS))
        if failed is not None:
            trust = trust._replace(kept=failed)
            picture, matches = build(first, trust)
    return picture, matches, trust
