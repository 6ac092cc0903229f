"""The weights of a model that has LoRA adapters, as a model without any would hold them."""

from copy import deepcopy

from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor, nn


def merged_weights(model: nn.Module) -> dict[str, Tensor]:
    """A state dict that computes what `model` does now, whether its adapters are active, fused or disabled."""
    adapted = {f"{name}.": layer for name, layer in model.named_modules() if isinstance(layer, BaseTunerLayer)}
    weights = {key: weight for key, weight in model.state_dict().items() if not key.startswith(tuple(adapted))}
    for prefix, layer in adapted.items():
        copy = deepcopy(layer)
        if copy.disable_adapters and copy.merged:
            copy.unmerge()
        elif not copy.disable_adapters and not copy.merged:
            copy.merge()
        weights |= copy.get_base_layer().cpu().state_dict(prefix=prefix)
    return weights
