"""LoRA adapters for the transformer, with the methods that diffusers' pipelines have."""

import os
from pathlib import Path
from typing import Any

from diffusers.loaders.lora_base import LORA_WEIGHT_NAME_SAFE, LoraBaseMixin, _fetch_state_dict
from torch import Tensor, nn

from ..files import staged
from ..models import MPS2SModel

Source = str | os.PathLike[str] | dict[str, Tensor]


class NuwaLipLoraMixin(LoraBaseMixin):
    """Needs peft. `set_adapters`, `disable_lora`, `unload_lora_weights` and the like are diffusers' own."""

    _lora_loadable_modules = ["transformer"]
    transformer: MPS2SModel

    @classmethod
    def lora_state_dict(cls, pretrained_model_name_or_path_or_dict: Source, **options: Any) -> dict[str, Tensor]:
        """The weights in a safetensors file, a folder or a Hub repo. `options` are `weight_name` and the Hub's."""
        source = pretrained_model_name_or_path_or_dict
        if not isinstance(source, dict):
            source = os.fspath(source)
            options.setdefault(
                "weight_name", LORA_WEIGHT_NAME_SAFE if Path(source, LORA_WEIGHT_NAME_SAFE).exists() else None
            )
        return _fetch_state_dict(source, options | {"use_safetensors": True})

    def load_lora_weights(
        self,
        pretrained_model_name_or_path_or_dict: Source,
        adapter_name: str | None = None,
        hotswap: bool = False,
        **options: Any,
    ) -> None:
        """Add an adapter. One that was made for another architecture is an error, and changes nothing."""
        weights = self.lora_state_dict(pretrained_model_name_or_path_or_dict, **options)
        transformer: Any = getattr(self.transformer, "_orig_mod", self.transformer)
        _check_fit(weights, transformer)
        transformer.load_lora_adapter(weights, adapter_name=adapter_name, hotswap=hotswap, _pipeline=self)

    @classmethod
    def save_lora_weights(
        cls,
        save_directory: str | os.PathLike[str],
        transformer_lora_layers: dict[str, Tensor],
        is_main_process: bool = True,
        weight_name: str | None = None,
        transformer_lora_adapter_metadata: dict[str, Any] | None = None,
    ) -> None:
        """Write `peft.get_peft_model_state_dict(transformer)`. Pass its config as metadata if alpha is not the rank."""
        if not transformer_lora_layers:
            raise ValueError("transformer_lora_layers is empty: add an adapter to the transformer first.")
        if is_main_process:
            layers, metadata = (
                {"transformer": transformer_lora_layers},
                {"transformer": transformer_lora_adapter_metadata},
            )
            with staged(Path(save_directory, weight_name or LORA_WEIGHT_NAME_SAFE)) as draft:
                cls._save_lora_weights(draft.parent, layers, metadata, weight_name=draft.name)

    def fuse_lora(self, components: list[str] | None = None, *args: Any, **options: Any) -> None:
        """Merge the active adapters into the weights, after which they cost no time."""
        super().fuse_lora(components or self._lora_loadable_modules, *args, **options)

    def unfuse_lora(self, components: list[str] | None = None, **options: Any) -> None:
        super().unfuse_lora(components or self._lora_loadable_modules, **options)


def _check_fit(weights: dict[str, Tensor], transformer: nn.Module) -> None:
    """diffusers would only warn of another model's adapter, and go on without it."""
    if not weights:
        raise ValueError("The LoRA has no weights.")
    layers = {f"transformer.{name}": layer for name, layer in transformer.named_modules()}
    for key, weight in weights.items():
        name, _, part = key.partition(".lora_")
        layer = layers.get(name) if part else None
        sizes = {"A.weight": ("in_features", 1), "B.weight": ("out_features", 0)}
        size, axis = sizes.get(part, ("", 0))
        if layer is None or getattr(layer, size, weight.shape[axis]) != weight.shape[axis]:
            raise ValueError(f"This LoRA was not made for this transformer: {key} has no place in it.")
