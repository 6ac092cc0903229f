"""Overlapping square patches on a regular grid: reading them from anywhere, and voting them into a picture."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

SHARPNESS = 4  # of a final vote: overlapping patches that disagree average their texture away


def read_patches(image: Tensor, corners: Tensor, side: int) -> Tensor:
    """(n, C, side, side) from a contiguous `image`. `corners` (n, 2) are each patch's top row and left column."""
    channels, height, width = image.shape
    everywhere = image.as_strided(
        (height * width - (side - 1) * (width + 1), channels, side, side), (1, height * width, width, 1)
    )
    return everywhere.index_select(0, corners[:, 0] * width + corners[:, 1])


@dataclass(frozen=True)
class Grid:
    """Patches of 2 x 2 cells, one around each corner of a cell. Only those that touch the hole are listed."""

    cell: int  # pixels a side
    shape: tuple[int, int]  # rows and columns of pixels that it covers
    number: Tensor  # (rows + 1, columns + 1) of cells: each patch's place in the list, or -1
    places: Tensor  # (n, 2): each listed patch's row and column in `number`

    @classmethod
    def over(cls, hole: Tensor, cell: int) -> "Grid":
        height, width = hole.shape
        cells = F.pad(hole, (0, -width % cell, 0, -height % cell)).unflatten(0, (-1, cell)).any(1)
        cells = F.pad(cells.unflatten(1, (-1, cell)).any(2), (1, 1, 1, 1))
        used = cells[1:, 1:] | cells[1:, :-1] | cells[:-1, 1:] | cells[:-1, :-1]
        number = torch.where(used, used.flatten().cumsum(0).view_as(used) - 1, -1)
        return cls(cell, (height, width), number, used.nonzero())

    @property
    def side(self) -> int:
        return 2 * self.cell

    @property
    def corners(self) -> Tensor:
        """(n, 2). Patches at the rim start one cell outside."""
        return (self.places - 1) * self.cell

    def read(self, image: Tensor) -> Tensor:
        """The listed patches (n, C, side, side) of an image of the grid's shape, whose edge repeats."""
        padded = F.pad(image, (self.cell, self.side, self.cell, self.side), mode="replicate")
        return read_patches(padded, self.places * self.cell, self.side)

    def vote(self, patches: Tensor, sharpness: float = 1) -> Tensor:
        """The weighted mean of `patches` (n, C, side, side). A higher `sharpness` overlaps them less."""
        rising = torch.sin((torch.arange(self.cell, device=patches.device) + 0.5) * torch.pi / self.side)
        rising = rising ** (2 * sharpness)
        rising = rising / (rising + rising.flip(0))
        # Cell (i, j) is the lower right quarter of patch (i, j), the lower left of patch (i, j + 1), and so on.
        halves = (slice(self.cell, None), rising.flip(0)), (slice(self.cell), rising)
        rows, columns = (length - 1 for length in self.number.shape)
        cells = patches.new_zeros(rows, columns, patches.shape[1], self.cell, self.cell)
        for down, (ys, y_weights) in enumerate(halves):
            for across, (xs, x_weights) in enumerate(halves):
                numbers = self.number[down : down + rows, across : across + columns].clamp(min=0)
                quarters = patches[:, :, ys, xs].index_select(0, numbers.flatten())
                cells.addcmul_(quarters.view_as(cells), y_weights[:, None] * x_weights)
        picture = cells.permute(2, 0, 3, 1, 4).reshape(-1, rows * self.cell, columns * self.cell)
        return picture[:, : self.shape[0], : self.shape[1]]

    def paint(self, image: Tensor, matches: Tensor, sharpness: float = 1) -> Tensor:
        """The vote of `image`'s patches at the corners `matches`. A channel at a time, to save memory."""
        return torch.cat([self.vote(read_patches(plane, matches, self.side), sharpness) for plane in image.split(1)])

    def spread(self, values: Tensor) -> Tensor:
        """A value (n,) for each patch as a smooth picture (1, H, W)."""
        return self.vote(values[:, None, None, None].expand(-1, 1, self.side, self.side))

    def neighbours(self) -> Tensor:
        """(4, n): the number of each patch's neighbour on each side, or its own where there is none."""
        padded, own = F.pad(self.number, (1, 1, 1, 1), value=-1), self.number[self.number >= 0]
        rows, columns = (self.places + 1).T
        found = torch.stack([padded[rows + y, columns + x] for y, x in ((-1, 0), (1, 0), (0, -1), (0, 1))])
        return torch.where(found < 0, own, found)
