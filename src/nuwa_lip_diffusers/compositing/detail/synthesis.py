"""From the coarsest level to the photo's own."""

import torch
from torch import Tensor

from ..edit import Intent
from .layout import lay_out
from .matching import FAINT, Search, inherit, refine
from .patches import SHARPNESS, Grid, read_patches
from .pyramid import Level, any_within, blur, double, resize, strength_of
from .trust import Trust

CELL = 6  # pixels from one patch to the next, which is half a patch
MOST_REFINED = 3000  # patches on a level; on finer ones they only grow
GAINS, GAINED_LEVELS = (0.8, 1.4), 2  # the finest bands are scaled to the strength that their surroundings have
FEWEST_SOURCES = 0.2  # as a share of the hole's pixels; with fewer, the model knows better than the patches
STRONGEST_GRAIN = 1.5 / 255


def synthesise(levels: list[Level], intent: Intent) -> Tensor | None:
    """The finest level's box, with detail in the hole. None if the photo has no whole patch to take it from."""
    top = levels[0]
    if min(top.hole.shape) < 2 * CELL or not (sources := int((~any_within(top.unusable, 2 * CELL)).sum())):
        return None
    grid = Grid.over(top.in_box(top.hole), CELL)
    texture = torch.cat([strength_of(level.band, top.hole.shape) for level in (top, levels[-1])])
    search = Search(top, grid, texture)
    picture, matches, trust = lay_out(top, grid, search, intent, scarce=sources < FEWEST_SOURCES * int(top.hole.sum()))

    found = read_patches(texture[1:], matches, grid.side).mean((1, 2, 3)) + FAINT
    gain = grid.spread((search.expected[:, 1] / found).clamp(*GAINS))
    grain = search.textures[:, 1].quantile(0.1).sub(FAINT).clamp(0, STRONGEST_GRAIN)
    keeps_any = bool(trust.kept.any())

    for index, level in enumerate(levels):
        hole, finer = level.in_box(level.hole), len(levels) - 1 - index
        if level is not top:
            picture = double(picture)
            grid, matches = _descend(level, grid, matches, picture)
        elif not keeps_any:
            continue
        band = grid.paint(level.band, matches, SHARPNESS)
        if finer < GAINED_LEVELS:
            band *= resize(gain, hole.shape)
        if keeps_any:
            own = level.in_box(level.band)
            share = trust.kept * _share_beside_fill(band, own, trust, grain * (finer == 0))
            if level is top:  # whose own band is in the layout already
                band *= share
            else:
                band.mul_(resize(share + 1 - trust.kept, hole.shape)).addcmul_(own, resize(trust.kept, hole.shape))
        picture = torch.where(hole, band.add_(picture), level.in_box(level.image))
    return picture


def _descend(level: Level, coarse: Grid, matches: Tensor, soft: Tensor) -> tuple[Grid, Tensor]:
    """The grid and the matches of the next finer level, where the picture so far is `soft`."""
    hole = level.in_box(level.hole)
    refining = 4 * len(matches) <= MOST_REFINED
    grid = Grid.over(hole, coarse.cell * (1 if refining else 2))
    matches = inherit(matches, coarse, grid)
    if refining:
        picture = torch.where(hole, soft + grid.paint(level.band, matches, SHARPNESS), level.in_box(level.image))
        matches = refine(level, grid, matches, picture)
    return grid, matches


def _share_beside_fill(band: Tensor, own: Tensor, trust: Trust, grain: Tensor) -> Tensor:
    """The share of the patches' `band` that makes up what the fill's `own` lacks. What is new gets only `grain`."""
    offered, present = (blur(strength_of(values, trust.new.shape[1:]), 2) for values in (band, own))
    wanted = torch.lerp(offered, offered.minimum(grain), trust.new)
    return (wanted.square() - present.square()).clamp(min=0).sqrt() / offered.clamp(min=1e-6)
