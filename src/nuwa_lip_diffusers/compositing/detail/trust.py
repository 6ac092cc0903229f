"""Where the model's fill shows something that the photo does not have."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from .patches import Grid
from .pyramid import Level, blur, strength_of, widen

UNLIKE = 9 / 255  # a fill that differs from its matches by this much, beyond their own texture, begins to be new
MIDDLE = (0.7, 0.85)  # of the blurred hole's peak: where the middle of a hole begins, and where it is whole


class Trust(NamedTuple):
    """Each is (1, H, W) in [0, 1], over a level's box."""

    kept: Tensor  # the fill's shapes stay, and patches only add the detail that it lacks
    new: Tensor  # not even that: it only takes on the photo's grain


def novelty(level: Level, grid: Grid, matches: Tensor) -> Tensor:
    """(1, H, W) in [0, 1]: where even the best matches are unlike the fill, with any gaps in that closed."""
    difference = blur(level.in_box(level.image) - grid.paint(level.image, matches)).abs().amax(0, keepdim=True)
    texture = blur(grid.paint(strength_of(level.band, level.hole.shape), matches), 2)
    found = (difference / (UNLIKE + 1.5 * texture) - 1).clamp(0, 1) * level.in_box(level.hole)
    return -widen(-widen(found, 2), 2)


def trust_in(new: Tensor, also_kept: Tensor) -> Trust:
    """Shapes are kept a little beyond what is new, and texture comes a little inside it, so that no halo shows."""
    return Trust(blur(torch.maximum(widen(new, 1), also_kept)), blur(-widen(-new, 1)))


def middle_of(hole: Tensor) -> Tensor:
    """(1, H, W) in [0, 1]. A subject stands here, even one that looks like its background."""
    depth, (down, across) = hole[None].float(), (length // 8 for length in hole.shape)
    for radii in 2 * [(down, 0), (0, across)]:
        depth = F.avg_pool2d(depth, [2 * radius + 1 for radius in radii], stride=1, padding=radii)
    return ((depth / depth.max() - MIDDLE[0]) / (MIDDLE[1] - MIDDLE[0])).clamp(0, 1)
