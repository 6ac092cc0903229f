"""A linear layer that is quicker on x86 processors."""

import torch
from torch import Tensor, nn

_HAS_BOTH_LIBRARIES = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()


class Linear(nn.Linear):
    """Float32 inference goes to oneDNN. PyTorch would pick MKL, which takes up to three times as long on AMD."""

    def forward(self, hidden: Tensor) -> Tensor:
        plain = torch.is_grad_enabled() or torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling()
        if _HAS_BOTH_LIBRARIES and hidden.is_cpu and hidden.dtype == torch.float32 and not plain:
            return torch.ops.mkldnn._linear_pointwise.default(hidden, self.weight, self.bias, "none", [], "")
        return super().forward(hidden)
