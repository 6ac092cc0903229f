"""Choosing for each place, by how well its matches fit, between the patches and the model's fill."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ..edit import Intent
from ..membrane import spread_planes
from .patches import Grid
from .pyramid import Level, blur, strength_of, widen

UNLIKE = 9 / 255  # a fill that differs from its matches by this much, beyond their own texture, begins to be new
HIDES_ANYWAY, HIDES_MOST = 0.5 / 255, 3 / 255  # of a misfit: what no texture is needed for, and the most that any does
SMEAR, SMEARED_SHARE = 2.15, 0.3  # a misfit this many times what is hidden, in this share of a hole, is a failure
MIDDLE = (0.7, 0.85)  # of the blurred hole's peak: where the middle of a hole begins, and where it is whole


class Trust(NamedTuple):
    """Each is (1, H, W) in [0, 1], over a level's box. Elsewhere, patches give the shapes and the fill the colours."""

    kept: Tensor  # the fill's shapes stay, and patches only add the detail that it lacks
    new: Tensor  # not even that: it only takes on the photo's grain
    dropped: Tensor  # patches give the colours too, since the model invented something unasked


def trust_in_fill(level: Level, grid: Grid, matches: Tensor, intent: Intent) -> Trust:
    hole, unmatched = level.in_box(level.hole), _unmatched(level, grid, matches)
    nowhere = torch.zeros_like(unmatched)
    if intent is Intent.REMOVE:
        return Trust(nowhere, nowhere, blur(widen(_narrow(unmatched, 1), 4), 2) * hole)
    kept = widen(unmatched, 1).maximum(_middle(hole) if intent is Intent.SUBJECT else nowhere)
    return Trust(blur(kept), blur(_narrow(unmatched, 1)), nowhere)  # narrowed, or a soft halo would show


def smeared(level: Level, grid: Grid, misfit: Tensor) -> Tensor | None:
    """Where the patches failed to build a structure, if they did. `misfit` is what their slopes could not agree on.

    Texture hides that. Among smooth shapes, such as a petal or a hull, it shows as blocks and smears.
    """
    hole = level.in_box(level.hole)
    rim = (widen(hole[None].float(), 4)[0] > 0) & ~hole
    texture = level.in_box(level.band).abs().amax(0)[rim].quantile(0.25).clamp(max=HIDES_MOST)
    visible = blur(misfit, 2).abs().amax(0, keepdim=True) * hole / (texture + HIDES_ANYWAY)
    if (visible > SMEAR).sum() < SMEARED_SHARE * hole.sum():
        return None
    return blur(widen(_ramp(visible, 0.7 * SMEAR, 1.4 * SMEAR), grid.cell), 2)


def _unmatched(level: Level, grid: Grid, matches: Tensor) -> Tensor:
    """Where the fill is like neither its matches nor a smooth continuation, with any gaps in that closed."""
    fill, hole = level.in_box(level.image), level.in_box(level.hole)
    membrane = torch.from_numpy(spread_planes(fill.cpu().numpy(), hole.cpu().numpy())).to(fill.device)
    unlike = (blur(fill - other).abs().amax(0, keepdim=True) for other in (grid.paint(level.image, matches), membrane))
    difference = torch.minimum(*unlike)
    texture = blur(grid.paint(strength_of(level.band, level.hole.shape), matches), 2)
    found = _ramp(difference / (UNLIKE + 1.5 * texture), 1, 2) * hole
    return _narrow(widen(found, 2), 2)


def _middle(hole: Tensor) -> Tensor:
    """A subject stands here, even one that looks like its background."""
    depth, (down, across) = hole[None].float(), (length // 8 for length in hole.shape)
    for radii in 2 * [(down, 0), (0, across)]:
        depth = F.avg_pool2d(depth, [2 * radius + 1 for radius in radii], stride=1, padding=radii)
    return _ramp(depth / depth.max(), *MIDDLE)


def _narrow(image: Tensor, radius: int) -> Tensor:
    return -widen(-image, radius)


def _ramp(values: Tensor, start: float, end: float) -> Tensor:
    return ((values - start) / (end - start)).clamp(0, 1)
