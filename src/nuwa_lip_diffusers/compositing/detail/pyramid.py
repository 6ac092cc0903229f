"""An image at halving sizes, and as bands of frequencies, an octave each."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from ...photos.geometry import Box


@dataclass(frozen=True)
class Level:
    image: Tensor
    band: Tensor  # what halving takes from the image
    hole: Tensor  # to be given detail; on a coarse level, wherever a pixel has any part in it
    unusable: Tensor  # as a source: this hole, others, and what is transparent
    box: Box  # around the hole; patches are laid out from its corner

    def in_box(self, values: Tensor) -> Tensor:
        return values[(..., *self.box.slices)]


def build_levels(image: Tensor, hole: Tensor, unusable: Tensor, box: Box, halvings: int) -> list[Level]:
    """From coarse to fine. `box` is on the coarsest level, and the sides must divide by 2 ** (halvings + 1)."""
    levels = []
    for remaining in range(halvings, -1, -1):
        half = halve(image)
        own_box = Box(*(edge << remaining for edge in box))
        levels.append(Level(image, double(half).neg_().add_(image), hole, unusable, own_box))
        image, hole, unusable = half, _halve_mask(hole), _halve_mask(unusable)
    return levels[::-1]


def halve(image: Tensor) -> Tensor:
    rows = image[:, ::2] + image[:, 1::2]
    return (rows[..., ::2] + rows[..., 1::2]).mul_(0.25)


def double(image: Tensor) -> Tensor:
    """`resize` to twice the size, in a third of its time."""
    for axis in 2, 1:
        lines = image.movedim(axis, 0)
        image = image.new_empty(*image.shape[:axis], 2 * len(lines), *image.shape[axis + 1 :])
        doubled = image.movedim(axis, 0)
        doubled[0], doubled[-1] = lines[0], lines[-1]
        torch.lerp(lines[:-1], lines[1:], 0.25, out=doubled[1:-1:2])
        torch.lerp(lines[:-1], lines[1:], 0.75, out=doubled[2::2])
    return image


def resize(image: Tensor, shape: tuple[int, ...]) -> Tensor:
    return F.interpolate(image[None], shape, mode="bilinear")[0]


def blur(image: Tensor, radius: int = 1) -> Tensor:
    return F.avg_pool2d(image, 2 * radius + 1, stride=1, padding=radius, count_include_pad=False)


def widen(image: Tensor, radius: int) -> Tensor:
    return F.max_pool2d(image, 2 * radius + 1, stride=1, padding=radius)


def any_within(mask: Tensor, side: int) -> Tensor:
    """(H - side + 1, W - side + 1): whether the square with its top left corner there holds any of `mask`."""
    sums = F.pad(mask.cumsum(0, dtype=torch.int32).cumsum(1, dtype=torch.int32), (1, 0, 1, 0))
    return sums[side:, side:] + sums[:-side, :-side] > sums[side:, :-side] + sums[:-side, side:]


def strength_of(band: Tensor, shape: tuple[int, ...]) -> Tensor:
    """(1, *shape): the mean size of a band's values, halved to a coarser level's shape."""
    strength = band[:1].abs()
    for channel in band[1:]:
        strength += channel.abs()
    while strength.shape[1] > shape[0]:
        strength = halve(strength)
    return strength / len(band)


def _halve_mask(mask: Tensor) -> Tensor:
    rows = mask[::2] | mask[1::2]
    return rows[:, ::2] | rows[:, 1::2]
