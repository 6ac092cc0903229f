"""Whether a model, as it is now, can run without its Python code: as a graph, or on our kernels."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from ...models import MPS2SModel
from ...models.internals import is_compiled_in_place, is_hooked, own_layers, own_weights
from .hardware import is_ampere_or_later, triton_runs_on


@dataclass(frozen=True)
class ReplayCheck:
    hooked: bool  # a replay would skip the hooks that fetch offloaded weights, and any of the user's
    unmodified: bool  # every layer does only what its weights say: not hooked, compiled, replaced, training or adapted
    graph_key: list[object]  # all that a graph depends on

    @classmethod
    def of(cls, model: nn.Module) -> "ReplayCheck":
        autocast = torch.is_autocast_enabled("cuda")
        backends: Any = torch.backends
        precisions = backends.cuda.matmul.fp32_precision, backends.cudnn.conv.fp32_precision
        graph_key: list[object] = [autocast, torch.is_inference_mode_enabled(), precisions]
        hooked, unmodified = False, not autocast
        layers: list[Any] = [model]
        for layer in layers:  # grows as it goes; `modules()` takes milliseconds
            children, compiled = own_layers(layer), is_compiled_in_place(layer)
            hooked |= is_hooked(layer)
            for weight in own_weights(layer):
                if weight is not None:
                    graph_key.append((weight.data_ptr(), weight.dtype))
                    unmodified &= weight.ndim > 2 or weight.is_contiguous()
            if "lora_A" in children:
                graph_key.append(repr((layer.scaling, layer.active_adapters, layer.disable_adapters, layer.merged)))
                unmodified &= layer.merged != layer.disable_adapters
            else:
                unmodified &= type(layer).__module__.startswith(("nuwa_lip_diffusers.", "torch.nn.modules."))
            unmodified &= not compiled and ("forward" not in vars(layer) or _has_own_forward(layer))
            graph_key.append((compiled, layer.training))
            layers += [child for child in children.values() if child is not None]
        unmodified &= not model.training
        return cls(hooked, unmodified and not hooked, graph_key)


def _has_own_forward(layer: nn.Module) -> bool:
    """A hook that was removed leaves the class's method behind as an attribute."""
    return getattr(layer.forward, "__func__", None) is type(layer).forward


def kernels_suit(model: MPS2SModel) -> bool:
    weight = model.start_embedding
    return model.config.feed_forward_dim % 16 == 0 and weight.itemsize <= 4 and kernels_run_on(weight.device)


def kernels_run_on(device: torch.device) -> bool:
    return is_ampere_or_later(device) and triton_runs_on(device)
