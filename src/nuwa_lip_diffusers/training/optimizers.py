"""Muon for the hidden matrices, AdamW for the rest."""

from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.optim import AdamW, Optimizer

from .batched import lerp_all, lerp_all_, scale_and_add_all_
from .recipes import Recipe
from .sharding import shard_like, whole

# What meets pixels, tokens or positions directly. Muon is made for the layers in between.
OUTER_LAYERS = ("embedding", "positions", "to_logits", "_head", "encoder_in", "decoder_out", "quant_conv")


class Muon(Optimizer):
    """`torch.optim.Muon` with `adjust_lr_fn="match_rms_adamw"`, which also takes convolutions.

    Weights of one shape are orthogonalised as one batch, which spares a GPU some twenty kernel launches a weight.
    """

    def __init__(self, weights: list[Tensor], lr: float, weight_decay: float, momentum: float = 0.95) -> None:
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
                by_shape[weight.shape].append(weight)
            for shape, weights in by_shape.items():
                gradients = [weight.grad for weight in weights]
                momenta = [self.state[weight]["momentum"] for weight in weights]
                lerp_all_(momenta, gradients, 1 - group["momentum"])
                ahead = lerp_all(gradients, momenta, group["momentum"])
                matrices = torch.stack([whole(update) for update in ahead]).flatten(2)
                updates = _orthogonalise(matrices).float().reshape(-1, *shape)
                decay, scale = 1 - group["lr"] * group["weight_decay"], 0.2 * max(matrices.shape[1:]) ** 0.5
                scale_and_add_all_(weights, decay, list(map(shard_like, updates, weights)), -group["lr"] * scale)


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps push the singular values of (count, rows, columns) towards 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    wide = matrices.mT if tall else matrices
    wide = wide / wide.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    if wide.device.type != "cpu":  # most processors only emulate it, slowly
        wide = wide.bfloat16()
    for _ in range(5):
        gram = wide @ wide.mT
        wide = torch.baddbmm(wide, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), wide, beta=3.4445)
    return wide.mT if tall else wide


def build_optimizers(weights: Mapping[str, Tensor], recipe: Recipe) -> list[Optimizer]:
    critic, hidden, rest = [], [], []
    for name, weight in weights.items():
        if name.startswith("critic."):
            critic.append(weight)
        elif weight.ndim > 1 and not any(part in name for part in OUTER_LAYERS):
            hidden.append(weight)
        else:
            rest.append(weight)
    groups: list[dict] = [
        {"params": rest},
        {"params": critic, "rate_factor": recipe.critic_rate_factor},
        {"params": [] if recipe.muon else hidden, "weight_decay": recipe.weight_decay},
    ]
    adam = AdamW(groups, recipe.learning_rate, recipe.betas, weight_decay=0.0, fused=True)
    return [adam, Muon(hidden, recipe.learning_rate, recipe.weight_decay, recipe.momentum)] if recipe.muon else [adam]
