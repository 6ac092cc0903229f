"""Layers that keep the hole out of every known position.

Each has two results and picks one per position: the ordinary one in the hole, and one computed from known positions
alone elsewhere. Called without `holes`, each is the ordinary layer, which is how the decoder uses them.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def blank(pixels: Tensor, mask: Tensor) -> Tensor:
    """Set `pixels` (B, 3, S, S) to mid grey where the bool `mask` (B, S, S) is True."""
    return pixels.masked_fill(mask[:, None], 0)


def shrink_mask(mask: Tensor, factor: int) -> Tensor:
    """Bool (..., H, W) to (..., H / factor, W / factor), True where any covered position is."""
    return mask.unflatten(-1, (-1, factor)).any(-1).unflatten(-2, (-1, factor)).any(-2)


@dataclass(frozen=True)
class Holes:
    """Where the hole lies in a feature map."""

    mask: Tensor  # (B, 1, H, W) bool
    known_only: bool  # skip the ordinary result; hole positions then hold finite but meaningless values

    def halved(self) -> "Holes":
        return Holes(shrink_mask(self.mask, 2), self.known_only)


class DefectFreeConv2d(nn.Conv2d):
    """A 3 x 3 convolution that keeps the size or, with stride 2, halves it."""

    def __init__(self, in_channels: int, out_channels: int, stride: int = 1) -> None:
        super().__init__(in_channels, out_channels, 3, stride, padding=1 if stride == 1 else 0)
        self.halves = stride == 2

    def forward(self, features: Tensor, holes: Holes | None = None) -> Tensor:
        if holes is None:
            return self._convolve(features)
        known = self._convolve(torch.where(holes.mask, 0, features))
        if holes.known_only:
            return known
        return torch.where((holes.halved() if self.halves else holes).mask, self._convolve(features), known)

    def _convolve(self, features: Tensor) -> Tensor:
        return super().forward(F.pad(features, (0, 1, 0, 1)) if self.halves else features)


class DefectFreeGroupNorm(nn.GroupNorm):
    """With `holes`, both results use the unbiased variance, as the published encoder does."""

    def __init__(self, groups: int, channels: int) -> None:
        super().__init__(groups, channels, eps=1e-6)

    def forward(self, features: Tensor, holes: Holes | None = None) -> Tensor:
        if holes is None:
            return super().forward(features)
        known = self._normalise(features, ~holes.mask)
        if holes.known_only:
            return known
        return torch.where(holes.mask, self._normalise(features, torch.ones_like(holes.mask)), known)

    def _normalise(self, features: Tensor, counted: Tensor) -> Tensor:
        """Normalise by the statistics of the `counted` positions, in float32: the sums overflow float16."""
        group_size = self.num_channels // self.num_groups
        weights = counted.float()
        count = weights.sum((2, 3), keepdim=True) * group_size

        def group_sum(values: Tensor) -> Tensor:
            sums = values.sum((2, 3)).unflatten(1, (-1, group_size)).sum(2)
            return sums.repeat_interleave(group_size, dim=1)[..., None, None]

        mean = group_sum(features * weights) / count.clamp(min=1)
        centred = (features - mean).mul_(weights)
        variance = group_sum(centred * centred) / (count - 1).clamp(min=1)
        scale = self.weight[:, None, None] * torch.rsqrt(variance + self.eps)
        return torch.addcmul(self.bias[:, None, None], centred, scale).to(features.dtype)


class DefectFreeAttention(nn.Module):
    """One-head residual self-attention in which known positions see only known positions."""

    def __init__(self, channels: int, groups: int) -> None:
        super().__init__()
        self.norm = DefectFreeGroupNorm(groups, channels)
        self.to_qkv = nn.Conv2d(channels, 3 * channels, 1)
        self.to_out = nn.Conv2d(channels, channels, 1)

    def forward(self, features: Tensor, holes: Holes | None = None) -> Tensor:
        projected = self.to_qkv(self.norm(features, holes)).flatten(2).mT.contiguous()
        query, key, value = projected[:, None].chunk(3, dim=-1)  # each (B, 1, H * W, C)
        visible = None
        if holes is not None:
            in_hole = holes.mask.flatten(2)
            visible = in_hole[..., :, None] | ~in_hole[..., None, :]
        mixed = F.scaled_dot_product_attention(query, key, value, visible)
        return features + self.to_out(mixed[:, 0].mT.unflatten(2, features.shape[2:]))


class ResidualBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, groups: int) -> None:
        super().__init__()
        self.norm1 = DefectFreeGroupNorm(groups, in_channels)
        self.conv1 = DefectFreeConv2d(in_channels, out_channels)
        self.norm2 = DefectFreeGroupNorm(groups, out_channels)
        self.conv2 = DefectFreeConv2d(out_channels, out_channels)
        self.shortcut = nn.Conv2d(in_channels, out_channels, 1) if in_channels != out_channels else nn.Identity()

    def forward(self, features: Tensor, holes: Holes | None = None) -> Tensor:
        change = self.conv1(F.silu(self.norm1(features, holes)), holes)
        change = self.conv2(F.silu(self.norm2(change, holes)), holes)
        return self.shortcut(features) + change
