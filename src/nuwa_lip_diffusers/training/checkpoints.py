"""A run's one checkpoint: a safetensors file that is replaced whole, with the run's progress in its header."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ..files import staged
from ..models.saving import failing_as_os_error
from .feed import Cursor
from .recipes import Recipe

FORMAT_VERSION = 2
# They decide which tensors there are.
FIXED_SETTINGS = ("kind", "start", "lora_rank", "muon", "hint_weight", "feature_weights", "subject", "keep_best")


@dataclass
class Progress:
    settings: dict[str, Any]  # all that the weights depend on
    step: int = 0
    cursor: Cursor = field(default_factory=Cursor)
    held_out_losses: list[tuple[int, float]] = field(default_factory=list)  # by step
    likenesses: list[tuple[int, float]] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    scaler: dict[str, Any] = field(default_factory=dict)
    first_format: int = FORMAT_VERSION  # of the run's first checkpoint, which decides what its preset means

    @property
    def likest_step(self) -> int:
        """Of the checkpoints; the untrained model is none."""
        return max(self.likenesses[1:], key=lambda entry: (entry[1], entry[0]), default=(self.step,))[0]


@dataclass(frozen=True)
class Checkpoint:
    """What the file's header says."""

    path: Path
    progress: Progress
    shapes: dict[str, list[int]]

    @classmethod
    def find(cls, path: Path) -> "Checkpoint | None":
        if not path.exists():
            return None
        try:
            with safe_open(path, "pt") as file:
                header = file.metadata() or {}
                shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
        except SafetensorError as error:
            raise ValueError(f"{path} is damaged ({error}). {_afresh(path)}") from error
        if (version := header.get("format_version")) not in ("1", str(FORMAT_VERSION)):
            raise ValueError(
                f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. {_afresh(path)}"
            )
        stored = {"first_format": int(header["format_version"])} | json.loads(header["progress"])
        return cls(path, Progress(**stored | {"cursor": Cursor(*stored["cursor"])}), shapes)

    def progress_with(self, settings: Mapping[str, Any], allow_changes: bool) -> Progress:
        """Where the run stands, if it may go on with these `settings`."""
        # An older checkpoint lacks the recipe's newer fields, and one of 0.2.0 the digest of the photos' contents.
        assumed = dict(settings) | Recipe(0, 0, 0.0).numbers() | self.progress.settings
        (settings, stored), folder = json.loads(json.dumps([settings, assumed])), self.path.parent
        afresh = _afresh(self.path)
        changed = [name for name, value in settings.items() if stored.get(name) != value]
        if set(changed) & set(FIXED_SETTINGS):
            raise ValueError(f"{folder} holds a run with another model, preset, subject or LoRA rank. {afresh}")
        if changed and not allow_changes:
            changes = "; ".join(f"{name} was {stored.get(name)}, now {settings[name]}" for name in changed)
            raise ValueError(f"{folder} holds a run with other settings ({changes}). Add --resume to go on. {afresh}")
        return replace(self.progress, settings=settings)


def save_checkpoint(path: Path, state: dict[str, Tensor], progress: Progress) -> None:
    with failing_as_os_error(path), staged(path) as draft:
        save_file(state, draft, {"format_version": str(FORMAT_VERSION), "progress": json.dumps(asdict(progress))})


def _afresh(path: Path) -> str:
    return f"To start afresh, choose another output or delete {path.parent}."
