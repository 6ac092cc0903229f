"""What both models add to a diffusers model: staged calls, strict loading and safe saving."""

import os
from collections.abc import Collection
from functools import wraps
from typing import Any, Self

import torch
from diffusers import ConfigMixin, ModelMixin
from torch import Tensor, nn

from .internals import is_hooked, is_offloaded_to_disk
from .saving import staged_model, without_local_path


class StagedModel(ModelMixin, ConfigMixin):
    """A model whose `encode` and `decode` both pass through `forward`, the only method that hooks wrap."""

    _supports_gradient_checkpointing = True
    gradient_checkpointing = False

    def forward(self, *inputs: Any, stage: str = "both", **options: Any) -> Any:
        """Run the stage `"encode"`, `"decode"` or `"both"`, or one of a model's own, such as `"slot_inputs"`.

        A `torch.compile(model)` wrapper only compiles calls made this way, so the pipeline names the stage.
        """
        return getattr(self, f"_{stage}")(*inputs, **options)

    def has_hooks(self) -> bool:
        """Whether other code runs around any layer. Offloading does, and keeps the weights away in between."""
        return any(map(is_hooked, self.modules()))

    def has_weights_at_hand(self) -> bool:
        """False while sequential offloading, or offloading to disk, keeps them where only `forward` finds them."""
        on_disk = any(map(is_offloaded_to_disk, self.modules()))
        return not on_disk and not any(weight.is_meta for weight in self.parameters())

    def to(self, *args: Any, **options: Any) -> Self:
        """diffusers' own adds only a guard for offloaded models, and a false warning about float32 modules."""
        return super().to(*args, **options) if self.has_hooks() else nn.Module.to(self, *args, **options)

    def _run_layer(self, layer: nn.Module, *inputs: object) -> Tensor:
        if self.gradient_checkpointing and torch.is_grad_enabled():
            return self._gradient_checkpointing_func(layer, *inputs)
        return layer(*inputs)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike[str], **options: Any) -> Self:
        """Load as diffusers does, except that a missing or unknown weight is an error."""
        wants_report = options.pop("output_loading_info", False)
        model, report = super().from_pretrained(pretrained_model_name_or_path, output_loading_info=True, **options)
        require_same_weights(str(pretrained_model_name_or_path), report["missing_keys"], report["unexpected_keys"])
        return (model, report) if wants_report else model  # type: ignore[return-value]

    @wraps(ModelMixin.save_pretrained, assigned=())  # a pipeline passes only the options that the signature names
    def save_pretrained(
        self, save_directory: str | os.PathLike[str], is_main_process: bool = True, *args: Any, **options: Any
    ) -> None:
        """Save as diffusers does, with adapters merged into the weights. A failure leaves the folder as it was."""
        if not self.has_weights_at_hand():
            raise ValueError("Offloading keeps this model's weights away: save it before you switch that on.")
        if is_main_process:
            with staged_model(save_directory) as draft:
                ModelMixin.save_pretrained(self._as_stored(), str(draft), True, *args, **options)

    def to_json_string(self) -> str:
        return without_local_path(super().to_json_string())

    def _as_stored(self) -> Self:
        """This model, with the layers that loading will build."""
        return self


def require_same_weights(source: str, missing: Collection[str], unknown: Collection[str]) -> None:
    """Raise a `ValueError` that names the weights which `source` lacks or should not have."""
    problems = [
        f"{kind} {', '.join(sorted(keys)[:5])}" + (f" and {len(keys) - 5} more" if len(keys) > 5 else "")
        for kind, keys in (("lacks the weights", missing), ("has the unknown weights", unknown))
        if keys
    ]
    if problems:
        raise ValueError(f"{source} {' and '.join(problems)}.")
