"""The Inception network that defines FID, run straight from its published weights.

The libraries that hold it all need torchvision, which this package does without.
"""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

WEIGHTS_URL = (
    "https://github.com/mseitzer/pytorch-fid/releases/download/fid_weights/pt_inception-2015-12-05-6726825d.pth"
)
WEIGHTS_SHA256_START = "6726825d"
INPUT_SIDE, FEATURES = 299, 2048

# Each block's branches in the order of its output channels. A pooled branch follows them.
BLOCKS = {
    **dict.fromkeys(["5b", "5c", "5d"], ("1x1", "5x5", "3x3dbl")),
    "6a": ("3x3", "3x3dbl"),
    **dict.fromkeys(["6b", "6c", "6d", "6e"], ("1x1", "7x7", "7x7dbl")),
    "7a": ("3x3", "7x7x3"),
    **dict.fromkeys(["7b", "7c"], ("1x1", "3x3", "3x3dbl")),
}
HALVING_BLOCKS = ("6a", "7a")


def check_weights(path: Path) -> None:
    """Other Inception weights give other numbers, so only the published file is accepted."""
    with path.open("rb") as file:
        if not hashlib.file_digest(file, "sha256").hexdigest().startswith(WEIGHTS_SHA256_START):
            raise ValueError(f"{path} is not the file of weights that defines FID. That is {WEIGHTS_URL}")


class Inception:
    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self.weights = weights
        self.layers = sorted(key.removesuffix(".conv.weight") for key in weights if key.endswith(".conv.weight"))

    @classmethod
    def load(cls, path: Path, device: torch.device) -> "Inception":
        check_weights(path)
        return cls(torch.load(path, map_location=device, weights_only=True))

    def __call__(self, pixels: Tensor) -> Tensor:
        """uint8 (B, 3, H, W) to features (B, 2048)."""
        hidden = _resize_like_tensorflow(pixels.float()) / 128 - 1
        hidden = self._convolve(hidden, "Conv2d_1a_3x3", stride=2)
        hidden = self._convolve(self._convolve(hidden, "Conv2d_2a_3x3", padding="valid"), "Conv2d_2b_3x3")
        hidden = self._convolve(F.max_pool2d(hidden, 3, 2), "Conv2d_3b_1x1")
        hidden = F.max_pool2d(self._convolve(hidden, "Conv2d_4a_3x3", padding="valid"), 3, 2)
        for block, names in BLOCKS.items():
            stride = 2 if block in HALVING_BLOCKS else 1
            branches = [self._branch(hidden, f"Mixed_{block}.branch{name}", stride) for name in names]
            hidden = torch.cat([*branches, self._pooled_branch(hidden, block)], dim=1)
        return hidden.mean((2, 3))

    def _branch(self, hidden: Tensor, name: str, last_stride: int) -> Tensor:
        """A chain of layers, which may end in a fork: two layers, "a" and "b", side by side."""
        layers = [layer for layer in self.layers if layer == name or layer.startswith(f"{name}_")]
        ends = 2 if layers[-1].endswith("b") else 1
        for layer in layers[:-ends]:
            hidden = self._convolve(hidden, layer)
        return torch.cat([self._convolve(hidden, layer, last_stride) for layer in layers[-ends:]], dim=1)

    def _pooled_branch(self, hidden: Tensor, block: str) -> Tensor:
        if block in HALVING_BLOCKS:
            return F.max_pool2d(hidden, 3, 2)
        if block == "7c":  # a quirk of the 2015 graph
            pooled = F.max_pool2d(hidden, 3, 1, padding=1)
        else:
            pooled = F.avg_pool2d(hidden, 3, 1, padding=1, count_include_pad=False)
        return self._convolve(pooled, f"Mixed_{block}.branch_pool")

    def _convolve(self, hidden: Tensor, layer: str, stride: int = 1, padding: str = "same") -> Tensor:
        kernel = self.weights[f"{layer}.conv.weight"]
        hidden = F.conv2d(hidden, kernel, stride=stride, padding=padding if stride == 1 else "valid")
        mean, variance, scale, shift = (
            self.weights[f"{layer}.bn.{name}"] for name in ("running_mean", "running_var", "weight", "bias")
        )
        return F.relu(F.batch_norm(hidden, mean, variance, scale, shift, eps=1e-3))


def _resize_like_tensorflow(pixels: Tensor) -> Tensor:
    """TensorFlow 1's bilinear resize, which aligns the first pixel and so differs from both of torch's."""
    for axis in (3, 2):
        length = pixels.shape[axis]
        positions = torch.arange(INPUT_SIDE, device=pixels.device) * (length / INPUT_SIDE)
        before = positions.long()
        first, second = (pixels.index_select(axis, index) for index in (before, (before + 1).clamp(max=length - 1)))
        pixels = first.lerp(second, positions.frac() if axis == 3 else positions.frac()[:, None])
    return pixels
