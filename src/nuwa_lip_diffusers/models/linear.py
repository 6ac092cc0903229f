"""A linear layer that is quicker on x86 processors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from .base import StagedModel

_HAS_BOTH_LIBRARIES = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
_MAX_PACKED = 2**20  # larger weights are bound by memory speed, and a second copy would cost gigabytes
_USUAL_ROWS = 16  # a hint for the packed layout; any number works
# These operators are private. If a release of torch drops or changes one, we lose only its speed.
_OPERATOR_GONE = AttributeError, RuntimeError

Product = Callable[[Tensor], Tensor]


class Linear(nn.Linear):
    """Float32 inference goes to oneDNN. PyTorch would pick MKL, which takes up to three times as long on AMD."""

    packed: Product | None = None

    def forward(self, hidden: Tensor) -> Tensor:
        plain = torch.is_grad_enabled() or torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling()
        if not plain and self.packed is not None:
            return self.packed(hidden)
        if not plain and _suits_onednn(hidden):
            with suppress(*_OPERATOR_GONE):
                return _onednn_linear(hidden, self.weight, self.bias)
        return super().forward(hidden)


# Packing takes longer than a small fill, so it outlives a call. With it is the checksum of what was packed.
_packs: WeakKeyDictionary[Linear, tuple[Tensor, Product | None]] = WeakKeyDictionary()


@contextmanager
def packed_weights(model: StagedModel) -> Iterator[None]:
    """Run the decoder's small layers on copies of their weights that are laid out for speed.

    Only for a block in which they cannot change: a write through `weight.data`, as in merging a LoRA, leaves no trace.
    """
    candidates = () if model.has_hooks() else [*model.decoder.modules(), model.to_logits]
    layers = [layer for layer in candidates if isinstance(layer, Linear)]
    try:
        for layer in layers:
            if not _suits_onednn(layer.weight) or layer.weight.numel() > _MAX_PACKED:
                _packs.pop(layer, None)
                continue
            checksum = _checksum(layer)
            if layer not in _packs or not torch.equal(_packs[layer][0], checksum):
                _packs[layer] = checksum, _pack(layer)
            layer.packed = _packs[layer][1]
        yield
    finally:
        for layer in layers:
            layer.packed = None


def _checksum(layer: Linear) -> Tensor:
    """Each row's bits, summed as integers, so that no change is too small to show."""
    bits = [part.detach().view(torch.int32).reshape(layer.out_features, -1) for part in layer.parameters(False)]
    return torch.cat([rows.sum(1, dtype=torch.int32) for rows in bits])


def _pack(layer: Linear) -> Product | None:
    """Weights that were stored in float16 are read as such: half the bytes, and the same float32 arithmetic."""
    weight, bias = layer.weight.detach(), None if layer.bias is None else layer.bias.detach().clone()
    for packer in (_fbgemm_product, _onednn_product) if torch.equal(weight.half(), weight) else (_onednn_product,):
        with suppress(*_OPERATOR_GONE):
            product = packer(weight, bias)
            product(weight[:1])  # so that it fails here, if at all
            return product
    return None


def _suits_onednn(tensor: Tensor) -> bool:
    return _HAS_BOTH_LIBRARIES and tensor.is_cpu and tensor.dtype == torch.float32


def _onednn_linear(hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(hidden, weight, bias, "none", [], "")


def _onednn_product(weight: Tensor, bias: Tensor | None) -> Product:
    return partial(_onednn_linear, weight=torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS), bias=bias)


def _fbgemm_product(weight: Tensor, bias: Tensor | None) -> Product:
    packed, multiply = torch.ops.quantized.linear_prepack_fp16(weight, bias), torch.ops.quantized.linear_dynamic_fp16
    return lambda hidden: multiply(hidden, packed)
