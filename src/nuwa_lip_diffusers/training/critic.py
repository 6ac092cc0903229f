"""The PatchGAN critic, and the weight that balances it against reconstruction."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight

from .sharding import sum_over_processes


class PatchCritic(nn.Sequential):
    """Scores (B, 1, h, w) for the overlapping patches of pixels (B, 3, S, S): above 0 looks real.

    Group norm stands in for the usual batch norm, so that a score does not depend on the rest of the batch.
    """

    def __init__(self, width: int) -> None:
        super().__init__(nn.Conv2d(3, width, 4, 2, 1), nn.LeakyReLU(0.2))
        for stride in (2, 2, 1):
            self.append(nn.Conv2d(width, 2 * width, 4, stride, 1, bias=False))
            width *= 2
            self.append(nn.GroupNorm(8, width)).append(nn.LeakyReLU(0.2))
        self.append(nn.Conv2d(width, 1, 4, 1, 1))


def hinge_loss(real_scores: Tensor, fake_scores: Tensor) -> Tensor:
    """The critic's loss for each image, (B,)."""
    return (F.relu(1 - real_scores.float()) + F.relu(1 + fake_scores.float())).mean((1, 2, 3)) / 2


@torch.no_grad()
def adaptive_weight(features: Tensor, reconstruction_pull: Tensor, critic_gradient: Tensor) -> Tensor:
    """How much harder reconstruction than the critic pulls on the weights of the decoder's last 3 x 3 convolution.

    `features` (B, C, S, S) are that layer's input; the pulls (B, 3, S, S) are each loss's gradient at its output.
    """
    pulls = torch.cat([reconstruction_pull, critic_gradient], dim=1)
    gradients = conv2d_weight(features.to(pulls.dtype), (6, features.shape[1], 3, 3), pulls, padding=1)
    reconstruction, critic = sum_over_processes(gradients.contiguous()).view(2, -1).norm(dim=1)
    return (reconstruction / critic.clamp(min=1e-12)).clamp(max=1e4)
