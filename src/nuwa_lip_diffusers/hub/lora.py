"""LoRA adapters for the transformer, with the methods that diffusers' pipelines have."""

import os
from collections.abc import Callable, Mapping
from functools import partial, update_wrapper
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from diffusers.loaders.lora_base import LoraBaseMixin
from torch import Tensor

from .. import STARTER
from ..models import MPS2SModel
from ..models.internals import uncompiled
from .lora_files import CONFIG_KEY, LORA_FILE, LoraWeights, read_lora, write_lora
from .lora_fit import BASE_KEY, describe_base, require_fit

Source = str | os.PathLike[str] | Mapping[str, Tensor]
PREFIX = "transformer."


class _AlsoOnTheClass:
    """A method that may be called on the class, as diffusers' convention is. Its `self` is then None."""

    def __init__(self, method: Callable[..., None]) -> None:
        self.method = method

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., None]:
        return update_wrapper(partial(self.method, instance), self.method, ("__name__", "__doc__"))


class NuwaLipLoraMixin(LoraBaseMixin):
    """Needs peft. `set_adapters`, `disable_lora`, `unload_lora_weights` and the like are diffusers' own."""

    _lora_loadable_modules = ["transformer"]
    transformer: MPS2SModel

    @classmethod
    def lora_state_dict(cls, pretrained_model_name_or_path_or_dict: Source, **options: Any) -> LoraWeights:
        """The weights in a safetensors file, a folder or a Hub repo. `options` are `weight_name` and the Hub's."""
        source = pretrained_model_name_or_path_or_dict
        if isinstance(source, Mapping):
            return source if isinstance(source, LoraWeights) else LoraWeights(source)
        return read_lora(source, **options)

    def load_lora_weights(
        self,
        pretrained_model_name_or_path_or_dict: Source,
        adapter_name: str | None = None,
        hotswap: bool = False,
        **options: Any,
    ) -> None:
        """Add an adapter. One that was made for another model is an error, and changes nothing."""
        weights = self.lora_state_dict(pretrained_model_name_or_path_or_dict, **options)
        transformer = uncompiled(self.transformer)
        prefix = PREFIX if any(key.startswith(PREFIX) for key in weights) else ""  # `save_lora_adapter` writes none
        require_fit(weights, transformer, prefix)
        transformer.load_lora_adapter(
            dict(weights),
            prefix=prefix.rstrip(".") or None,
            metadata=weights.entry(CONFIG_KEY),
            adapter_name=adapter_name,
            hotswap=hotswap,
            _pipeline=self,  # private; it lifts the pipeline's offloading meanwhile
        )

    @_AlsoOnTheClass
    def save_lora_weights(
        self: "NuwaLipLoraMixin | None",
        save_directory: str | os.PathLike[str],
        transformer_lora_layers: Mapping[str, Tensor],
        is_main_process: bool = True,
        weight_name: str | None = None,
        transformer_lora_adapter_metadata: Mapping[str, Any] | None = None,
    ) -> None:
        """Write `peft.get_peft_model_state_dict(transformer)`, with the adapter's config and a record of its base.

        The class knows neither: there, pass the config as metadata if alpha is not the rank.
        """
        if not transformer_lora_layers:
            raise ValueError("transformer_lora_layers is empty: add an adapter to the transformer first.")
        if not is_main_process:
            return
        entries: dict[str, object] = {BASE_KEY: None}
        config = transformer_lora_adapter_metadata
        if self is not None and self.transformer is not None:
            transformer = uncompiled(self.transformer)
            entries[BASE_KEY] = describe_base(transformer, _public_name(self.name_or_path))
            config = config or _config_of(transformer_lora_layers, transformer)
        if config:
            entries[CONFIG_KEY] = _prefixed(config)
        write_lora(Path(save_directory, weight_name or LORA_FILE), _prefixed(transformer_lora_layers), entries)

    def fuse_lora(self, components: list[str] | None = None, *args: Any, **options: Any) -> None:
        """Merge the active adapters into the weights, after which they cost no time."""
        super().fuse_lora(components or self._lora_loadable_modules, *args, **options)

    def unfuse_lora(self, components: list[str] | None = None, **options: Any) -> None:
        super().unfuse_lora(components or self._lora_loadable_modules, **options)


def _prefixed(entries: Mapping[str, Any]) -> dict[str, Any]:
    return {PREFIX + key: value for key, value in entries.items()}


def _public_name(source: str | os.PathLike[str] | None) -> str | None:
    if source is None:
        return None
    if Path(source).resolve() == Path(STARTER).resolve():
        return f"the starter of release {version('nuwa-lip-diffusers')}"
    return None if Path(source).exists() or Path(source).is_absolute() else os.fspath(source)


def _config_of(layers: Mapping[str, Tensor], transformer: MPS2SModel) -> dict[str, Any] | None:
    """That of the transformer's adapter with these weights, if it has one."""
    from peft import get_peft_model_state_dict

    for name, config in getattr(transformer, "peft_config", {}).items():
        own = get_peft_model_state_dict(transformer, adapter_name=name)
        if own.keys() == layers.keys() and all(torch.equal(own[key].to(layers[key]), layers[key]) for key in own):
            return config.to_dict()
    return None
