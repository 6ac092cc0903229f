"""Comparing the weights in a transformers model's files with those that it has."""

from collections.abc import Iterable
from pathlib import Path

import torch
from safetensors import safe_open
from transformers import CLIPTextModel, PreTrainedModel

from ..models.base import require_same_weights


def require_stored_weights(model: PreTrainedModel) -> None:
    """Raise if the folder that `model` came from lacks one of its weights, or has an unknown one."""
    folder = Path(model.name_or_path)
    files = list(folder.glob("*.safetensors")) or list(folder.glob("pytorch_model*.bin"))
    # Earlier releases of transformers stored a prefix and a constant, both of which it still reads.
    prefix = "text_model." if isinstance(model, CLIPTextModel) else ""
    stored = {key.removeprefix(prefix) for file in files for key in _keys(file) if not key.endswith(".position_ids")}
    with torch.device("meta"):  # not its own state dict, which may have gained adapters
        expected = type(model)(model.config).state_dict().keys()
    if files:
        require_same_weights(str(folder), expected - stored, stored - expected)


def _keys(file: Path) -> Iterable[str]:
    if file.suffix == ".bin":
        return torch.load(file, "meta", weights_only=True)
    with safe_open(file, "pt") as tensors:
        return tensors.keys()
