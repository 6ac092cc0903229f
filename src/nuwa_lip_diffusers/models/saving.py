"""Saving into a folder that may already hold a model: every file is replaced, or none."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from safetensors import SafetensorError

from ..files import is_occupied, scratch_folder, staged


@contextmanager
def staged_model(folder: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a hidden folder of the same name to save into. Files of `folder` that the save does not make are kept."""
    folder = Path(folder).resolve()
    if folder.is_file():
        raise NotADirectoryError(f"{folder} is a file, and a model is saved into a folder.")
    with failing_as_os_error(folder):
        if not is_occupied(folder):
            with staged(folder) as draft:
                yield draft
            return
        with scratch_folder(folder) as scratch:
            new = scratch / "new" / folder.name
            with staged(new) as draft:
                yield draft
            _exchange(new, folder, scratch / "old")


@contextmanager
def failing_as_os_error(destination: Path) -> Iterator[None]:
    """safetensors reports a full disk with an error of its own."""
    try:
        yield
    except SafetensorError as error:
        raise OSError(f"cannot write {destination}: {error}") from error


def without_local_path(config_json: str) -> str:
    """diffusers stores where a model was loaded from, which has no place in files that are shared."""
    config = json.loads(config_json)
    config.pop("_name_or_path", None)
    return json.dumps(config, indent=2, sort_keys=True) + "\n"


def _exchange(new: Path, folder: Path, old: Path) -> None:
    """Move the files of `new` into `folder`, and those that they supersede into `old`. A failure undoes it."""
    targets = {file: folder / file.relative_to(new) for file in sorted(new.rglob("*")) if file.is_file()}
    for file, target in targets.items():
        if target.is_dir():
            raise IsADirectoryError(f"{target} is a folder, where the model has a file.")
        if target.exists():
            if not os.access(target, os.W_OK):  # a rename would not ask
                raise PermissionError(f"{target} is write-protected.")
            shutil.copymode(target, file)
    old.mkdir()
    with ExitStack() as undo:
        for index, stale in enumerate({path for target in targets.values() for path in _superseded(target)}):
            undo.callback(shutil.move, shutil.move(stale, old / str(index)), stale)
        for file, target in targets.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            undo.callback(Path(shutil.move(file, target)).unlink)
        undo.pop_all()


def _superseded(target: Path) -> list[Path]:
    """The file at `target`, and the same weights in other shards, whose index would be loaded in place of the new."""
    weights = _weights_in(target)
    return [path for path in target.parent.glob("*") if path == target or (weights and _weights_in(path) == weights)]


def _weights_in(file: Path) -> frozenset[str]:
    """The name, variant and format that all shards and their index share; nothing for other files."""
    parts = frozenset(re.sub(r"-\d{5}-of-\d{5}", "", file.name).split(".")) - {"index", "json"}
    return parts if parts & {"safetensors", "bin"} else frozenset()
