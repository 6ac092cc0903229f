"""Finding a transformers model on this machine or on the Hub."""

import os
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.errors import LocalEntryNotFoundError
from tqdm.auto import tqdm

from ..hub.pipeline import folder_or_repo_id

FILES = ["*.json", "*.txt", "*.safetensors"]


def find_weights(source: str | os.PathLike[str]) -> Path | None:
    """The folder that holds a model, if this machine has one. It never asks the Hub, so a click never waits for it."""
    if Path(name := folder_or_repo_id(source)).is_dir():
        return Path(name)
    try:
        folder = Path(snapshot_download(name, allow_patterns=FILES, local_files_only=True))
    except LocalEntryNotFoundError:
        return None
    return folder if any(folder.glob("*.safetensors")) else None  # other programs may have fetched only its config


def fetch_weights(source: str | os.PathLike[str]) -> Path:
    """That folder, after a download if there is none."""
    try:
        # With plain tqdm the bars show even where the commands have hidden those for loading.
        return find_weights(source) or Path(snapshot_download(str(source), allow_patterns=FILES, tqdm_class=tqdm))
    except LocalEntryNotFoundError as error:
        raise OSError(
            f"this needs the model {source}, which cannot be downloaded now; "
            f"go online once, or copy it here with: hf download {source}"
        ) from error
