"""What we read of other libraries' private state, one function for each. tests/test_private_api.py watches them."""

from collections.abc import Iterable
from typing import TypeVar

from torch import nn

Model = TypeVar("Model", bound=nn.Module)


def is_hooked(layer: nn.Module) -> bool:
    """Whether accelerate, diffusers or torch runs other code around this layer."""
    return any(map(vars(layer).get, ("_hf_hook", "_diffusers_hook", "_forward_hooks", "_forward_pre_hooks")))


def is_offloaded_to_disk(layer: nn.Module) -> bool:
    """diffusers then leaves uninitialised memory in place of the weights."""
    registry = vars(layer).get("_diffusers_hook")
    hook = registry and registry.get_hook("group_offloading")
    return bool(hook and hook.config.offload_to_disk_path)


def is_compiled_in_place(layer: nn.Module) -> bool:
    return layer._compiled_call_impl is not None


def uncompiled(model: Model) -> Model:
    """The model inside a `torch.compile` wrapper."""
    return getattr(model, "_orig_mod", model)


def own_weights(layer: nn.Module) -> Iterable[nn.Parameter | None]:
    """As `parameters(recurse=False)`, which takes milliseconds over a whole model."""
    return layer._parameters.values()


def own_layers(layer: nn.Module) -> dict[str, nn.Module | None]:
    """As `named_children()`, and as much quicker."""
    return layer._modules
