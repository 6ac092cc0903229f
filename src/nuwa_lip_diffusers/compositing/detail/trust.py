"""Where the model's fill must stay as it is, since the photo has nothing like it."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..edit import Intent
from .patches import Grid
from .pyramid import Level, blur, strength_of, widen

UNLIKE = 9 / 255  # a fill that differs from its matches by this much, beyond their own texture, begins to be new
MIDDLE = 0.3  # of its peak: where a subject's blurred hole is this close to it, even what looks like background is kept


class Trust(NamedTuple):
    """Each is (1, H, W) in [0, 1], over a level's box."""

    kept: Tensor  # the fill's shapes stay, and patches only add the detail that it lacks
    new: Tensor  # not even that: it only takes on the photo's grain


def trust_in_fill(level: Level, grid: Grid, matches: Tensor, intent: Intent) -> Trust:
    fill, hole = level.in_box(level.image), level.in_box(level.hole)[None].float()
    difference = blur(fill - grid.paint(level.image, matches)).abs().amax(0, keepdim=True)
    texture = grid.paint(strength_of(level.band, level.hole.shape), matches)
    new = (difference / (UNLIKE + blur(texture, 2)) - 1).clamp(0, 1) * hole
    new = -widen(-widen(new, 4), 3)  # with what it encloses, and a rim
    if intent is not Intent.SUBJECT:
        return Trust(blur(new), blur(new))
    depth = hole
    for _ in range(2):
        depth = _smear(depth)
    middle = ((depth / depth.max() - 1 + MIDDLE) * 6).clamp(0, 1)
    return Trust(blur(torch.maximum(new, middle)), blur(new))


def _smear(hole: Tensor) -> Tensor:
    """A blur as wide as a quarter of the box."""
    _, height, width = hole.shape
    for kernel in ((height // 8 * 2 + 1, 1), (1, width // 8 * 2 + 1)):
        hole = torch.nn.functional.avg_pool2d(hole, kernel, stride=1, padding=(kernel[0] // 2, kernel[1] // 2))
    return hole
