"""A run's one checkpoint: a safetensors file that is replaced whole, with the run's progress in its header."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ..files import staged
from .feed import Cursor

FORMAT_VERSION = 1
FIXED_SETTINGS = ("kind", "start", "lora_rank", "muon", "hint_weight")  # they decide which tensors there are


@dataclass
class Progress:
    settings: dict[str, Any]  # all that the weights depend on
    step: int = 0
    cursor: Cursor = field(default_factory=Cursor)
    held_out_losses: list[tuple[int, float]] = field(default_factory=list)  # by step
    skipped: dict[str, str] = field(default_factory=dict)
    scaler: dict[str, Any] = field(default_factory=dict)


def save_checkpoint(path: Path, state: dict[str, Tensor], progress: Progress) -> None:
    with staged(path) as draft:
        try:
            save_file(state, draft, {"format_version": str(FORMAT_VERSION), "progress": json.dumps(asdict(progress))})
        except SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from error
        with draft.open("r+b") as file:
            os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file


def read_progress(path: Path, settings: Mapping[str, Any], allow_changes: bool) -> Progress:
    """Where the run at `path` stands, if it was made with these `settings`; the beginning if there is none."""
    settings = json.loads(json.dumps(settings))
    if not path.exists():
        return Progress(dict(settings))
    afresh = f"To start afresh, choose another output or delete {path.parent}."
    try:
        with safe_open(path, "pt") as file:
            header = file.metadata() or {}
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged ({error}). {afresh}") from error
    if (version := header.get("format_version")) != str(FORMAT_VERSION):
        raise ValueError(f"{path} has format version {version}, and this release reads {FORMAT_VERSION}. {afresh}")
    stored = json.loads(header["progress"])
    changed = [name for name, value in settings.items() if stored["settings"].get(name) != value]
    if set(changed) & set(FIXED_SETTINGS):
        raise ValueError(f"{path.parent} holds a run with another model, preset or LoRA rank. {afresh}")
    if changed and not allow_changes:
        changes = "; ".join(f"{name} was {stored['settings'].get(name)}, now {settings[name]}" for name in changed)
        raise ValueError(f"{path.parent} holds a run with other settings ({changes}). Add --resume to go on. {afresh}")
    return Progress(**stored | {"settings": settings, "cursor": Cursor(*stored["cursor"])})
