"""A linear layer that is quicker on x86 processors."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch
from torch import Tensor, nn

from .base import StagedModel

_HAS_BOTH_LIBRARIES = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
_MAX_PACKED = 2**20  # larger weights are bound by memory speed, and a second copy would cost gigabytes
_USUAL_ROWS = 16  # a hint for the packed layout; any number works
# oneDNN's operators are private. If a release of torch drops or changes one, we lose only its speed.
_OPERATOR_GONE = AttributeError, RuntimeError


class Linear(nn.Linear):
    """Float32 inference goes to oneDNN. PyTorch would pick MKL, which takes up to three times as long on AMD."""

    packed: Tensor | None = None

    def forward(self, hidden: Tensor) -> Tensor:
        plain = torch.is_grad_enabled() or torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling()
        if not plain and _suits_onednn(hidden):
            with suppress(*_OPERATOR_GONE):
                return _onednn_linear(hidden, self.weight if self.packed is None else self.packed, self.bias)
        return super().forward(hidden)


@contextmanager
def packed_weights(model: StagedModel) -> Iterator[None]:
    """Keep small weights in oneDNN's layout, which it otherwise rebuilds in each call.

    Only for a block in which they cannot change: a write through `weight.data`, as in merging a LoRA, leaves no trace.
    """
    candidates = () if model.has_hooks() else model.decoder.modules()
    layers = [layer for layer in candidates if isinstance(layer, Linear) and _suits_onednn(layer.weight)]
    try:
        with suppress(*_OPERATOR_GONE):
            for layer in layers:
                if layer.weight.numel() <= _MAX_PACKED:
                    layer.packed = _onednn_pack(layer.weight.detach())
        yield
    finally:
        for layer in layers:
            layer.packed = None


def _suits_onednn(tensor: Tensor) -> bool:
    return _HAS_BOTH_LIBRARIES and tensor.is_cpu and tensor.dtype == torch.float32


def _onednn_linear(hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(hidden, weight, bias, "none", [], "")


def _onednn_pack(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS)
