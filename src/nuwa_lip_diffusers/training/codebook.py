"""The codebook's training: each code follows the mean of its latents, and a code that falls out of use is revived."""

import torch
from accelerate.utils import gather
from torch import Tensor, nn

from .sharding import sum_over_processes

DECAY = 0.98
DEAD_BELOW = 0.03  # of an even share of the latents
REVIVED_USAGE = 0.3  # leaves a revived code about 110 steps to be chosen
CANDIDATES_A_PHOTO = 64


class CodebookLearner(nn.Module):
    """`observe` each pass of a step, then `update`."""

    usage: Tensor  # (size,), a running mean of each code's share of the latents, where 1 is an even share

    def __init__(self, size: int, trained: bool) -> None:
        super().__init__()
        self.register_buffer("usage", torch.full((size,), float(trained)))
        self.seen: list[tuple[Tensor, Tensor, Tensor]] = []

    def observe(self, latents: Tensor, tokens: Tensor, readable: Tensor) -> None:
        """`latents` (B, dim, G, G), their `tokens` (B, G, G), and which of the B photos count."""
        self.seen.append((latents.detach().float().flatten(2).mT, tokens.flatten(1), readable.float()))

    @torch.no_grad()
    def update(self, codebook: Tensor, revive: bool, generator: torch.Generator) -> None:
        """Move `codebook` (size, dim) in place, alike in every process."""
        latents, tokens, readable = (torch.cat(parts) for parts in zip(*self.seen, strict=True))
        self.seen.clear()
        counted = torch.cat([latents, torch.ones_like(latents[..., :1])], dim=-1) * readable[:, None, None]
        totals = counted.new_zeros(len(codebook), counted.shape[-1]).index_add_(
            0, tokens.flatten(), counted.flatten(0, 1)
        )
        sums, counts = sum_over_processes(totals).split([codebook.shape[1], 1], dim=1)
        shares = counts * len(codebook) / counts.sum().clamp(min=1)
        self.usage.lerp_(shares[:, 0], 1 - DECAY)
        codebook.lerp_(sums / counts.clamp(min=1), (1 - DECAY) * shares / self.usage[:, None].clamp(min=1e-12))
        if revive:
            cells = torch.randperm(latents.shape[1], generator=generator)[:CANDIDATES_A_PHOTO]
            candidates = gather(counted[:, cells.to(counted.device, non_blocking=True)]).flatten(0, 1)
            picks = torch.randperm(max(len(candidates), len(codebook)), generator=generator)[: len(codebook)]
            picked = candidates[picks.to(candidates.device, non_blocking=True) % len(candidates)]
            dead = (self.usage < DEAD_BELOW) & (picked[:, -1] > 0)
            codebook.copy_(torch.where(dead[:, None], picked[:, :-1], codebook))
            self.usage.masked_fill_(dead, REVIVED_USAGE)
