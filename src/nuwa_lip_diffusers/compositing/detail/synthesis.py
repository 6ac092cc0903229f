"""From the coarsest level to the photo's own."""

import torch
from torch import Tensor

from ..edit import Intent
from .layout import integrate, slopes_of
from .matching import FAINT, Search, inherit, pixel_weights, refine
from .patches import Grid, read_patches
from .pyramid import Level, any_within, blur, double, resize, strength_of, widen
from .trust import Trust, middle_of, novelty, trust_in

CELL = 6
FAITHFULNESS = 0.3
OPEN = 3
ROUNDS = 3  # of matching on the coarsest level
SHARPNESS = 4  # of the last votes: overlapping patches that disagree average their texture away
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
    picture, matches, trust = _lay_out(top, grid, search, intent, scarce=sources < FEWEST_SOURCES * int(top.hole.sum()))
    found = read_patches(texture[1:], matches, grid.side).mean((1, 2, 3)) + FAINT
    gain = grid.spread((search.expected[:, 1] / found).clamp(*GAINS))
    grain = search.textures[:, 1].quantile(0.1).sub(FAINT).clamp(0, STRONGEST_GRAIN)

    for index, level in enumerate(levels):
        hole, finer = level.in_box(level.hole), len(levels) - 1 - index
        if level is not top:
            picture = double(picture)
            grid, matches = _descend(level, grid, matches, picture)
        elif trust is None:
            continue
        band = grid.paint(level.band, matches, SHARPNESS)
        if finer < GAINED_LEVELS:
            band *= resize(gain, hole.shape)
        if trust is not None:
            own = level.in_box(level.band)
            share = trust.kept * _share_beside_fill(band, own, trust, grain * (finer == 0))
            if level is top:  # whose own band is in the layout already
                band *= share
            else:
                band.mul_(resize(share + 1 - trust.kept, hole.shape)).addcmul_(own, resize(trust.kept, hole.shape))
        picture = torch.where(hole, band.add_(picture), level.in_box(level.image))
    return picture


def _lay_out(
    level: Level, grid: Grid, search: Search, intent: Intent, scarce: bool
) -> tuple[Tensor, Tensor, Trust | None]:
    """The coarsest level's picture and matches, and where the fill stays if anywhere."""
    fill, hole = level.in_box(level.image), level.in_box(level.hole)
    weights, slopes = pixel_weights(level, grid), slopes_of(level.image)
    picture, trust = fill, None
    for index in range(ROUNDS):
        aim = picture.lerp(fill, FAITHFULNESS)
        matches = refine(level, grid, search.best(aim, weights), aim)
        if index == 0:
            new = novelty(level, grid, matches)
            if scarce or intent is not Intent.REMOVE:
                also_kept = torch.ones_like(new) if scarce else middle_of(hole) * (intent is Intent.SUBJECT)
                trust = trust_in(new, also_kept)
        wanted = grid.paint(slopes, matches, SHARPNESS * (index + 1) / ROUNDS)
        if trust is None:  # nothing new is wanted, so the photo's own colours take its place
            guide = torch.lerp(fill, grid.paint(level.image, matches), blur(widen(-widen(-new, OPEN), OPEN + 2), 2) * hole)
            picture = integrate(wanted, guide, hole)
        else:
            picture = integrate(wanted.lerp_(slopes_of(fill), trust.kept), fill, hole).lerp_(fill, trust.kept)
    return picture, matches, trust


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
