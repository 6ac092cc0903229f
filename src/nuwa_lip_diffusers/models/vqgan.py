"""DF-VQGAN: pixels to tokens without looking into the hole, and tokens back to pixels that meet the photo."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, overload

import torch
from diffusers.configuration_utils import register_to_config
from torch import Tensor, nn
from torch.nn import functional as F

from .base import StagedModel
from .defect_free import DefectFreeAttention, DefectFreeConv2d, DefectFreeGroupNorm, Holes, ResidualBlock, shrink_mask


@dataclass(frozen=True)
class Encoding:
    """What `DFVQGANModel.encode` found."""

    latents: Tensor  # (B, codebook_dim, G, G), before quantising
    tokens: Tensor  # (B, G, G) int64, the nearest codes
    cell_mask: Tensor  # (B, G, G) bool, True where a cell has any hole pixel
    features: tuple[Tensor, ...]  # (B, C, H, W) from fine to coarse, for the symmetrical connection
    mask: Tensor  # (B, S, S) bool, where the connection passes nothing on


class Quantizer(nn.Module):
    """Both directions pass through `forward`, since offloading keeps the codebook away at any other time."""

    def __init__(self, size: int, dim: int) -> None:
        super().__init__()
        self.codebook = nn.Parameter(torch.randn(size, dim))

    def forward(self, values: Tensor) -> Tensor:
        """Latents (B, dim, G, G) to their nearest tokens (B, G, G), or tokens to their code vectors."""
        if not values.is_floating_point():
            return F.embedding(values, self.codebook).permute(0, 3, 1, 2)
        with torch.autocast(values.device.type, enabled=False):  # neighbouring codes are too close for half precision
            codes = self.codebook.float()
            return (codes.square().sum(1) - 2 * values.permute(0, 2, 3, 1).float() @ codes.T).argmin(-1)


class Upsample(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        return self.conv(F.interpolate(features, scale_factor=2.0))


class DFVQGANModel(StagedModel):
    """The defect-free VQGAN. The defaults are the published size.

    `model(pixels, mask)` encodes and decodes. `codebook_id` names the token vocabulary; a pipeline refuses a
    transformer that was trained on another.
    """

    _no_split_modules = ["ResidualBlock", "DefectFreeAttention"]
    _repeated_blocks = ["ResidualBlock"]

    @register_to_config
    def __init__(
        self,
        level_channels: Sequence[int] = (128, 128, 256, 512),
        blocks_per_level: int = 2,
        latent_channels: int = 256,
        codebook_size: int = 8192,
        codebook_dim: int = 256,
        norm_groups: int = 32,
        codebook_id: str | None = None,
    ) -> None:
        super().__init__()
        if any(channels % norm_groups for channels in level_channels):
            raise ValueError(f"norm_groups={norm_groups} must divide each of level_channels={list(level_channels)}.")
        self.cell_size = 2 ** (len(level_channels) - 1)
        narrowest, widest = level_channels[0], level_channels[-1]

        down: list[nn.Module] = []
        up: list[nn.Module] = []  # built from fine to coarse like `down`, which it mirrors layer for layer
        width = narrowest
        for level, channels in enumerate(level_channels):
            if level:
                down.append(DefectFreeConv2d(width, width, stride=2))
                up.append(Upsample(width))
            for _ in range(blocks_per_level):
                down.append(ResidualBlock(width, channels, norm_groups))
                up.append(ResidualBlock(channels, width, norm_groups))
                width = channels

        def middle() -> nn.ModuleList:
            first, last = (ResidualBlock(widest, widest, norm_groups) for _ in range(2))
            return nn.ModuleList([first, DefectFreeAttention(widest, norm_groups), last])

        self.encoder_in = DefectFreeConv2d(3, narrowest)
        self.encoder_layers = nn.ModuleList(down)
        self.encoder_middle = middle()
        self.encoder_norm = DefectFreeGroupNorm(norm_groups, widest)
        self.encoder_out = DefectFreeConv2d(widest, latent_channels)
        self.quant_conv = nn.Conv2d(latent_channels, codebook_dim, 1)
        self.quantizer = Quantizer(codebook_size, codebook_dim)
        self.post_quant_conv = nn.Conv2d(codebook_dim, latent_channels, 1)
        self.decoder_in = nn.Conv2d(latent_channels, widest, 3, padding=1)
        self.decoder_middle = middle()
        self.decoder_layers = nn.ModuleList(reversed(up))
        self.decoder_norm = DefectFreeGroupNorm(norm_groups, narrowest)
        self.decoder_out = nn.Conv2d(narrowest, 3, 3, padding=1)

    if TYPE_CHECKING:

        @overload
        def __call__(self, pixels: Tensor, mask: Tensor | None = None) -> Tensor: ...
        @overload
        def __call__(
            self, pixels: Tensor, mask: Tensor | None = None, *, known_only: bool = False, stage: Literal["encode"]
        ) -> Encoding: ...
        @overload
        def __call__(self, codes: Tensor, encoding: Encoding | None = None, *, stage: Literal["decode"]) -> Tensor: ...
        @overload
        def __call__(self, tokens: Tensor, *, stage: Literal["look_up"]) -> Tensor: ...
        def __call__(self, *inputs: Any, **options: Any) -> Any: ...

    def encode(self, pixels: Tensor, mask: Tensor | None = None, *, known_only: bool = False) -> Encoding:
        """Encode `pixels` (B, 3, S, S) in [-1, 1]. Known cells do not depend on the pixels under `mask` (B, S, S).

        `known_only` halves the work and leaves the hole cells meaningless: all that inpainting needs.
        """
        return self(pixels, mask, known_only=known_only, stage="encode")

    def decode(self, codes: Tensor, encoding: Encoding | None = None) -> Tensor:
        """Tokens (B, G, G) or code vectors (B, codebook_dim, G, G) to pixels (B, 3, S, S), near [-1, 1], unclamped.

        With an `encoding`, the symmetrical connection averages its features in at the known positions.
        """
        return self(codes, encoding, stage="decode")

    def fingerprint(self) -> str:
        """A value for `codebook_id` that is the same for float32 and float16 copies of the codebook."""
        return hashlib.sha256(self.quantizer.codebook.detach().half().cpu().numpy().tobytes()).hexdigest()[:16]

    def _both(self, pixels: Tensor, mask: Tensor | None = None) -> Tensor:
        encoding = self._encode(pixels, mask)
        return self._decode(encoding.tokens, None if mask is None else encoding)

    def _look_up(self, tokens: Tensor) -> Tensor:
        """The code vectors (count, codebook_dim) of `tokens` (count,)."""
        return self.quantizer(tokens[None, None])[0, :, 0].T

    def _encode(self, pixels: Tensor, mask: Tensor | None = None, *, known_only: bool = False) -> Encoding:
        if mask is None:
            mask, known_only = torch.zeros_like(pixels[:, 0], dtype=torch.bool), True
        holes = Holes(mask[:, None], known_only)
        hidden = self.encoder_in(pixels.contiguous(memory_format=torch.channels_last), holes)
        features = []
        for layer in self.encoder_layers:
            hidden = self._run_layer(layer, hidden, holes)
            if hidden.shape[-1] < holes.mask.shape[-1]:
                holes = holes.halved()
            features.append(hidden)
        for layer in self.encoder_middle:
            hidden = self._run_layer(layer, hidden, holes)
        latents = self.quant_conv(self.encoder_out(F.silu(self.encoder_norm(hidden, holes)), holes))
        return Encoding(latents, self.quantizer(latents), holes.mask[:, 0], tuple(features), mask)

    def _decode(self, codes: Tensor, encoding: Encoding | None = None) -> Tensor:
        hidden = self.decoder_in(self.post_quant_conv(codes if codes.is_floating_point() else self.quantizer(codes)))
        for layer in self.decoder_middle:
            hidden = self._run_layer(layer, hidden)
        for depth, layer in enumerate(self.decoder_layers):
            if encoding is not None:
                hidden = _connect(hidden, encoding.features[-1 - depth], encoding.mask)
            hidden = self._run_layer(layer, hidden)
        return self.decoder_out(F.silu(self.decoder_norm(hidden)))


def _connect(hidden: Tensor, features: Tensor, mask: Tensor) -> Tensor:
    """The symmetrical connection: the mean of both feature maps where the photo is known."""
    known = ~shrink_mask(mask, mask.shape[-1] // hidden.shape[-1])[:, None]
    return torch.lerp(hidden, features.to(hidden.dtype), known.to(hidden.dtype) / 2)
