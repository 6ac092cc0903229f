"""Which known patch each patch of the hole should look like. A match is its corner (row, column) in the level."""

import math

import torch
from torch import Tensor

from .patches import Grid, read_patches
from .pyramid import Level, any_within

SOURCES = (600, 5000)  # that a search compares with, for a speck and at most; `refine` finds the pixels between them
TARGETS_AT_ONCE = 1024
KEPT_COLOUR = 0.4  # the share of a patch's mean that counts in a match, since its colour will be adjusted
KNOWN_WEIGHT = 4.0  # of a known pixel, against a guessed one
TEXTURE_WEIGHT = 5.0  # of the squared logarithm by which a source is rougher or smoother than expected
DISTANCE_WEIGHTS = (3.0, 1.0)  # up and down, then sideways: perspective and focus change with height
LEVEL_DISCOUNT = 0.4  # on the error of a source at the same height: it straightens a horizon that the fill bent
FAINT = 0.3 / 255  # differences below this mean nothing
PLAIN = 4 / 255  # rows that vary by less are plain
ALIKE = 12 / 255  # patches whose mean colours are this close tend to have the same texture


class Search:
    """Compares each patch of `grid` with known patches all over the level.

    `texture` (K, H, W) is the strength of the level's detail. Without it the smoothest source would always fit best.
    """

    def __init__(self, level: Level, grid: Grid, texture: Tensor) -> None:
        self.grid = grid
        self.corners = _spread_out(~any_within(level.unusable, grid.side), len(grid.places))
        sources = read_patches(level.image, self.corners, grid.side)
        colours, sources = sources.mean((2, 3)), _features(sources)
        self.terms = torch.cat([sources.flatten(1), sources.square().sum(1).flatten(1)], dim=1)
        self.textures = read_patches(texture, self.corners, grid.side).mean((2, 3)) + FAINT

        self.scales = colours.new_tensor(DISTANCE_WEIGHTS).sqrt() * 2 / math.sqrt(level.hole.numel())
        self.targets = grid.corners + grid.places.new_tensor([level.box.top, level.box.left])
        self.parts = torch.arange(len(self.targets), device=colours.device).split(TARGETS_AT_ONCE)
        wanted = grid.read(level.in_box(level.image)).mean((2, 3))
        self.expected = torch.cat([self._expected(part, wanted[part], colours) for part in self.parts])
        # Where the fill draws an edge through a plain area, a source with that edge must not count as too rough.
        drawn = grid.read(level.in_box(texture[:1])).mean((2, 3)) + FAINT
        self.roughest = self.expected * (drawn / self.expected[:, :1]).clamp(min=1)

    def best(self, picture: Tensor, weights: Tensor) -> Tensor:
        """Matches (n, 2) for the patches of `picture`, whose pixels count by `weights` (n, 1, side, side)."""
        wanted = _features(self.grid.read(picture))
        terms = torch.cat([-2 * (weights * wanted).flatten(1), weights.flatten(1)], dim=1)
        constants = (weights * wanted.square()).sum((1, 2, 3)) + len(picture) * FAINT**2
        found = []
        for part in self.parts:
            errors = torch.addmm(constants[part, None], terms[part], self.terms.T)
            unexpected = torch.zeros_like(errors)
            bounds = (values[part].log().T[..., None] for values in (self.expected, self.roughest))
            for found_there, least, most in zip(self.textures.log().T, *bounds, strict=True):
                unexpected += found_there.clamp(least, most).sub_(found_there).square_()
            errors.mul_(unexpected.mul_(TEXTURE_WEIGHT).add_(1)).mul_(self._distances(part).add_(1))
            found.append(errors.argmin(1))
        return self.corners[torch.cat(found)]

    def _distances(self, part: Tensor) -> Tensor:
        return _squared_distances(self.targets[part] * self.scales, self.corners * self.scales)

    def _expected(self, part: Tensor, wanted: Tensor, colours: Tensor) -> Tensor:
        """(targets, K): the texture of the known patches that are near, and of a like colour."""
        unlike = _squared_distances(wanted, colours).div_(ALIKE**2 * colours.shape[1]).add_(1)
        nearness = (
            self._distances(part).add_((self.grid.cell * self.scales[0]) ** 2).mul_(unlike).square_().reciprocal_()
        )
        return nearness @ self.textures / nearness.sum(1, keepdim=True)


def pixel_weights(level: Level, grid: Grid) -> Tensor:
    """(n, 1, side, side), summing to 1 in each patch."""
    weights = grid.read(torch.where(level.in_box(level.hole), 1.0, KNOWN_WEIGHT)[None])
    return weights / weights.sum((2, 3), keepdim=True)


def refine(level: Level, grid: Grid, matches: Tensor, picture: Tensor) -> Tensor:
    """Let each patch try its own row and each neighbour's shift, and then to move by a pixel."""
    blocked = any_within(level.unusable, grid.side)
    last = matches.new_tensor(blocked.shape) - 1
    wanted, weights = grid.read(picture), pixel_weights(level, grid)
    own_rows = grid.corners[:, 0] + level.box.top
    discounts = 1 - (1 - LEVEL_DISCOUNT) * _levelness(level, grid.side)[own_rows.clamp(min=0).minimum(last[0])]

    def best_of(candidates: Tensor) -> Tensor:
        candidates = torch.minimum(candidates.clamp(min=0), last)
        errors = []
        for corners in candidates:
            difference = _features(read_patches(level.image, corners, grid.side).sub_(wanted))
            errors.append(difference.square_().mul_(weights).sum((1, 2, 3)))
        rows, columns = candidates.unbind(-1)
        costs = torch.stack(errors) * torch.where(rows == own_rows, discounts, 1.0)
        best = costs.masked_fill(blocked[rows, columns], torch.inf).argmin(0)
        return candidates.take_along_dim(best[None, :, None], dim=0)[0]

    shifts = matches - grid.corners
    levelled = torch.stack([own_rows, matches[:, 1]], dim=1)
    matches = best_of(torch.cat([matches[None], levelled[None], shifts[grid.neighbours()] + grid.corners]))
    return best_of(matches + matches.new_tensor([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])[:, None])


def inherit(matches: Tensor, coarse: Grid, fine: Grid) -> Tensor:
    """The matches of a grid on the next finer level. Each lies within a coarse match, so it is usable too."""
    rows, columns = (fine.places * fine.cell // (2 * coarse.cell)).T
    return 2 * (matches - coarse.corners)[coarse.number[rows, columns]] + fine.corners


def _levelness(level: Level, side: int) -> Tensor:
    """In [0, 1] for each run of `side` rows: how far the photo is plain there, or made of level stripes.

    In other texture, keeping to a row would repeat a few patches along it.
    """
    known = ~level.unusable
    counts = known.sum(1).clamp(min=1)
    means = (level.image * known).sum(2) / counts
    along = ((level.image - means[..., None]).square_().mean(0) * known).sum(1) / counts
    down = means.unfold(1, side, 1).var(2).mean(0) + PLAIN**2
    return ((down / (down + along.unfold(0, side, 1).mean(1)) - 0.25) / 0.25).clamp(0, 1)


def _spread_out(usable: Tensor, targets: int) -> Tensor:
    """The corners (sources, 2) of an even choice among the `usable` ones."""
    corners, most = usable.nonzero(), min(SOURCES[0] + 40 * targets, SOURCES[1])
    on_lattice = (corners % math.ceil(math.sqrt(len(corners) / most)) == 0).all(1)
    return corners[on_lattice] if on_lattice.any() else corners[:: 1 + len(corners) // most]


def _squared_distances(first: Tensor, second: Tensor) -> Tensor:
    return (
        torch.addmm(second.square().sum(1), first, second.T, alpha=-2).add_(first.square().sum(1, True)).clamp_(min=0)
    )


def _features(patches: Tensor) -> Tensor:
    """In place."""
    return patches.sub_(patches.mean((2, 3), keepdim=True), alpha=1 - KEPT_COLOUR)
