"""Training the DF-VQGAN. One backward pass serves the autoencoder and its critic."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from ..models import DFVQGANModel
from ..models.lpips import LPIPS
from .codebook import CodebookLearner
from .critic import PatchCritic, adaptive_weight, hinge_loss
from .lineage import Lineage
from .recipes import Recipe
from .samples import Batch
from .task import TrainingTask

CRITIC_FADE_IN = 0.1  # of the run: what a new critic says is noise
GRADIENT_SCALE = 2.0**12  # gradients at the pixels would vanish in float16


class VQGANNetwork(nn.Module):
    _no_split_modules = DFVQGANModel._no_split_modules  # the units that FSDP shards
    last_features: Tensor  # the input of the decoder's last layer, which `keep_last_features` stores

    def __init__(self, vqvae: DFVQGANModel, recipe: Recipe, trained: bool) -> None:
        super().__init__()
        self.vqvae, self.recipe = vqvae.requires_grad_(), recipe
        self.critic = PatchCritic(min(64, 2 * vqvae.config.level_channels[0]))
        self.learner = CodebookLearner(vqvae.config.codebook_size, trained)
        # As a buffer, the codebook is left alone by optimizers, and stays whole and in float32 under FSDP.
        codebook = vqvae.quantizer.codebook.detach()
        del vqvae.quantizer.codebook
        vqvae.quantizer.register_buffer("codebook", codebook)

    def keep_last_features(self, layer: nn.Module, inputs: tuple[Tensor]) -> None:
        self.last_features = inputs[0].detach()

    def reconstruct(self, batch: Batch, unconnected: Tensor) -> tuple[Tensor, Tensor]:
        """Pixels, and each photo's commitment loss. Photos where `unconnected` (B,) is True get no connection."""
        dtype = self.vqvae.decoder_out.weight.dtype  # FSDP hands out weights in the low precision
        encoding = self.vqvae(batch.pixels.to(dtype), batch.mask, stage="encode")
        latents, codes = encoding.latents.float(), self.vqvae.quantizer(encoding.tokens)
        if self.training:
            self.learner.observe(latents, encoding.tokens, batch.readable)
        straight_through = (latents + (codes - latents).detach()).to(dtype)
        connection = replace(encoding, mask=batch.mask | unconnected[:, None, None])
        pixels = self.vqvae(straight_through, connection, stage="decode")
        return pixels.float(), (latents - codes).square().mean((1, 2, 3))

    def forward(self, batch: Batch, lpips: LPIPS, progress: float) -> dict[str, Tensor]:
        """Sums over the readable photos, at the share `progress` of the run."""
        critic_age = progress - self.recipe.critic_from
        adversarial = self.training and critic_age >= 0
        unconnected = batch.seed % 1024 < 1024 * self.recipe.unconnected
        decoded, commitment = self.reconstruct(batch, unconnected)
        # The losses start from a copy. Their gradients there give the adaptive weight and then enter the decoder
        # together, so that VGG and the decoder are each traversed backwards once.
        copy, photos = decoded.detach().requires_grad_(self.training), batch.pixels
        made = (batch.mask | unconnected[:, None, None])[:, None]
        judged = torch.where(made, copy, photos) if self.recipe.judge_pasted else copy
        each = {"l1": (copy - photos).abs().mean((1, 2, 3)), "lpips": lpips(judged, photos), "commitment": commitment}
        if adversarial:
            fake_scores = self.critic(judged)
            each["adversarial"] = -fake_scores.float().mean((1, 2, 3))
            each["critic"] = hinge_loss(self.critic(photos), fake_scores)
        sums = {name: (losses * batch.readable).sum() for name, losses in each.items()}
        sums["loss"] = sums["l1"] + sums["lpips"]
        if not self.training:
            return sums

        with torch.autocast(copy.device.type, enabled=False):
            # `judged` is also on the critic's path, so its step back to the copy is taken by hand.
            gradient = _gradient(sums["l1"], copy) + self._through_paste(_gradient(sums["lpips"], judged), made)
            if adversarial:
                critic_gradient = self._through_paste(_gradient(sums["adversarial"], judged, keep_graph=True), made)
                weight = self.recipe.critic_weight * min(1, critic_age / CRITIC_FADE_IN)
                gradient += weight * adaptive_weight(self.last_features, gradient, critic_gradient) * critic_gradient
        idle_critic = 0 * sum(weight.sum() for weight in self.critic.parameters())  # DDP waits for every gradient
        objective = (decoded * gradient).sum() + self.recipe.commitment * sums["commitment"]
        return sums | {"objective": objective + sums.get("critic", idle_critic)}

    def _through_paste(self, gradient: Tensor, made: Tensor) -> Tensor:
        return gradient * made if self.recipe.judge_pasted else gradient


def _gradient(loss: Tensor, pixels: Tensor, keep_graph: bool = False) -> Tensor:
    return torch.autograd.grad(loss * GRADIENT_SCALE, pixels, retain_graph=keep_graph)[0] / GRADIENT_SCALE


class VQGANTask(TrainingTask):
    kind = "vqgan"
    network: VQGANNetwork

    def __init__(
        self, vqvae: DFVQGANModel, lpips: LPIPS, side: int, recipe: Recipe, lineage: Lineage, trained: bool
    ) -> None:
        self.network = VQGANNetwork(vqvae, recipe, trained)
        self.lpips = self.compiled_lpips = lpips
        self.side, self.recipe, self.lineage = side, recipe, lineage

    def prepare(self, network: nn.Module, device: torch.device, checkpointing: bool, compiled: bool) -> None:
        assert isinstance(network, VQGANNetwork)
        self.lpips.to(device)
        network.vqvae.decoder_out.register_forward_pre_hook(network.keep_last_features)
        if checkpointing:
            network.vqvae.enable_gradient_checkpointing()
        if compiled:
            network.vqvae.compile(dynamic=False)
            self.compiled_lpips = torch.compile(self.lpips, dynamic=False)  # type: ignore[assignment]

    def units(self, batch: Batch) -> Tensor:
        return batch.readable.sum()

    def losses(self, network: nn.Module, batch: Batch, progress: float) -> dict[str, Tensor]:
        return network(batch, self.compiled_lpips if network.training else self.lpips, progress)

    def finish_step(self, network: nn.Module, step: int) -> None:
        assert isinstance(network, VQGANNetwork)
        revive = step < self.recipe.revive_until * self.recipe.max_steps
        network.learner.update(network.vqvae.quantizer.codebook, revive, torch.Generator().manual_seed(step))

    def fill(self, batch: Batch) -> dict[str, Tensor]:
        unconnected = {"connected": ~batch.readable, "from tokens alone": batch.readable}
        return {name: self.network.reconstruct(batch, plain)[0] for name, plain in unconnected.items()}

    def save(self, folder: Path, facts: Mapping[str, str]) -> None:
        vqvae = self.network.vqvae.cpu()
        vqvae.register_to_config(codebook_id=vqvae.fingerprint())
        vqvae.save_pretrained(folder)
        self.lineage.write_vqgan_card(folder, vqvae.config.codebook_id, facts)
