"""LPIPS (Zhang et al., 2018) on VGG16: a loss of the DF-VQGAN, and a metric."""

from importlib.metadata import distribution
from itertools import pairwise

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from safetensors import safe_open
from torch import Tensor, nn

VGG_REPO = "timm/vgg16.tv_in1k"  # torchvision's ImageNet weights, which LPIPS was calibrated on
HEADS_FILE = "torchmetrics/functional/image/lpips_models/vgg.pth"  # torchmetrics' own LPIPS needs torchvision
STAGES = ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512), (512, 512, 512))


class LPIPS(nn.Module):
    """`lpips(first, second)` gives the distances (B,) between images (B, 3, H, W) in [-1, 1], at least 16 px a side.

    The constructor leaves the weights random: use `load_lpips`.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, stages: tuple[tuple[int, ...], ...] = STAGES) -> None:
        super().__init__()
        self.features = nn.Sequential()
        channels = 3
        for widths in stages:
            for before, after in pairwise((channels, *widths)):
                self.features.extend([nn.Conv2d(before, after, 3, padding=1), nn.ReLU(inplace=True)])
            self.features.append(nn.MaxPool2d(2))
            channels = widths[-1]
        self.heads = nn.ParameterList(torch.rand(widths[-1], 1, 1) for widths in stages)
        self.register_buffer("mean", torch.tensor([-0.030, -0.088, -0.188]).view(3, 1, 1), persistent=False)
        self.register_buffer("deviation", torch.tensor([0.458, 0.448, 0.450]).view(3, 1, 1), persistent=False)
        self.requires_grad_(False)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        stages = zip(self.heads, self._unit_features(first), self._unit_features(second), strict=True)
        return torch.stack([(head * (one - other).square()).sum(1).mean((1, 2)) for head, one, other in stages]).sum(0)

    def _unit_features(self, pixels: Tensor) -> list[Tensor]:
        hidden = ((pixels - self.mean) / self.deviation).contiguous(memory_format=torch.channels_last)
        found = []
        for layer in self.features:
            if isinstance(layer, nn.MaxPool2d):
                features = hidden.float()
                found.append(features * torch.rsqrt(features.square().sum(1, keepdim=True) + 1e-8))
                if len(found) == len(self.heads):
                    break
            hidden = layer(hidden)
        return found


def load_lpips() -> LPIPS:
    """The calibrated metric, frozen, on the CPU. The first call downloads VGG16 (553 MB); an OSError if it cannot."""
    try:
        vgg = hf_hub_download(VGG_REPO, "model.safetensors")
    except (OSError, EntryNotFoundError) as error:
        raise OSError(f"LPIPS needs the weights of {VGG_REPO}, which could not be downloaded: {error}") from error
    with safe_open(vgg, "pt") as file:
        weights = {key: file.get_tensor(key) for key in file.keys() if key.startswith("features.")}  # noqa: SIM118
    lpips = LPIPS()
    lpips.load_state_dict(weights | _read_heads())
    return lpips.eval()


def _read_heads() -> dict[str, Tensor]:
    try:
        heads = torch.load(str(distribution("torchmetrics").locate_file(HEADS_FILE)), "cpu", weights_only=True)
    except ImportError as error:
        raise OSError("LPIPS needs the calibration that ships with torchmetrics: pip install torchmetrics") from error
    return {f"heads.{stage}": heads[f"lin{stage}.model.1.weight"][0] for stage in range(len(STAGES))}
