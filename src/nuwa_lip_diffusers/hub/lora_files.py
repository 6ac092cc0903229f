"""A LoRA's safetensors file: finding it, and reading and writing it with its header."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import constants, list_repo_files
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from ..files import staged
from ..models.saving import failing_as_os_error
from .fetching import download_options, fetch_file, folder_or_repo_id

LORA_FILE = "pytorch_lora_weights.safetensors"
CONFIG_KEY = "lora_adapter_metadata"  # diffusers' name for peft's config


class LoraWeights(dict[str, Tensor]):
    """A state dict that keeps its file's header, so that loading it later loses neither the scale nor the base."""

    def __init__(self, weights: Mapping[str, Tensor], header: Mapping[str, str] | None = None) -> None:
        super().__init__(weights)
        self.header = dict(header or {})

    def entry(self, key: str) -> dict[str, Any] | None:
        return json.loads(self.header.get(key, "null"))


def read_lora(
    source: str | os.PathLike[str], weight_name: str | None = None, subfolder: str | None = None, **options: Any
) -> LoraWeights:
    """From a file, a folder or a Hub repo. `options` are the Hub's."""
    path = Path(source)
    if not path.is_file():
        path = _find(folder_or_repo_id(source), weight_name, subfolder, download_options(options))
    try:
        with safe_open(path, "pt") as file:
            return LoraWeights(load_file(path), file.metadata())
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged, or is not a safetensors file ({error}).") from error


def write_lora(path: Path, weights: Mapping[str, Tensor], entries: Mapping[str, object]) -> None:
    header = {key: json.dumps(entry, default=sorted) for key, entry in entries.items()}  # peft's config holds sets
    with failing_as_os_error(path), staged(path) as draft:
        save_file({key: weight.contiguous() for key, weight in weights.items()}, draft, {"format": "pt"} | header)


def _find(source: str, weight_name: str | None, subfolder: str | None, download: dict[str, Any]) -> Path:
    """The file that is named, or the one with the usual name, or the only one."""
    path = fetch_file(source, weight_name or LORA_FILE, subfolder, **download)
    if path is None and weight_name is None:
        names = _safetensors_in(source, subfolder or "", download)
        if len(names) > 1:
            raise ValueError(f"{source} holds {', '.join(names)}: choose one with weight_name=.")
        path = fetch_file(source, names[0], subfolder, **download) if names else None
    if path is None:
        raise FileNotFoundError(f"Found no {weight_name or LORA_FILE} in {source}.")
    return path


def _safetensors_in(source: str, subfolder: str, download: dict[str, Any]) -> list[str]:
    if Path(source).is_dir():
        return sorted(path.name for path in Path(source, subfolder).glob("[!.]*.safetensors"))
    if download.get("local_files_only") or constants.HF_HUB_OFFLINE:
        raise ValueError(f"Offline, the files of {source} cannot be listed: name the LoRA's with weight_name=.")
    files = map(Path, list_repo_files(source, revision=download.get("revision"), token=download.get("token")))
    return [file.name for file in files if file.suffix == ".safetensors" and file.parent == Path(subfolder)]
