"""A folder's record of which files are results, and what each was made from. It holds checksums, not prompts."""

import hashlib
import json
import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

LEDGER_NAME = ".nuwa-lip-results"
MODEL_SUFFIXES = (".json", ".txt", ".safetensors", ".bin")


@dataclass(frozen=True)
class Origin:
    """Checksums of a photo's path, of its content, and of all else that a result depends on, but for the seed."""

    place: str
    photo: str
    recipe: str
    seed: int

    def is_same_photo(self, other: "Origin") -> bool:
        """It may have been edited, or moved, but not both."""
        return self.place == other.place or self.photo == other.photo


class Ledger:
    """One line of JSON for each result. Lines are only added, so a run that is killed spoils none but its last."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / LEDGER_NAME
        self._origins: dict[str, dict[str, Origin]] = defaultdict(dict)  # by a result's name, then by its checksum
        for line in self.path.read_bytes().splitlines() if self.path.is_file() else ():
            with suppress(ValueError, TypeError, KeyError):
                entry = json.loads(line)
                self._origins[entry["name"]][entry["checksum"]] = Origin(**entry["origin"])

    def knows(self, result: Path) -> bool:
        """Whether a result of that name was ever written here."""
        return bool(self._origins.get(result.name))

    def origin_of(self, result: Path) -> Origin | None:
        """None unless the file is there, as a run wrote it."""
        is_there = self.knows(result) and result.is_file()
        return self._origins[result.name].get(file_checksum(result)) if is_there else None

    def add(self, result: Path, draft: Path, origin: Origin) -> None:
        """Call it before `draft` becomes `result`, so that no result is ever without its line."""
        entry = {"name": result.name, "checksum": file_checksum(draft), "origin": asdict(origin)}
        with self.path.open("a", encoding="ascii") as file:
            file.write("\n" + json.dumps(entry))  # the line before may be unfinished
            file.flush()
            os.fsync(file.fileno())
        self._origins[result.name][str(entry["checksum"])] = origin


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksum(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()


def model_checksum(model: str) -> str:
    """Of a Hub repo's current commit, or of the sizes and dates of a folder's files, which may hold gigabytes."""
    folder = Path(model)
    if not folder.is_dir():
        from huggingface_hub import hf_hub_download

        return checksum(Path(hf_hub_download(model, "model_index.json")).parent.name)
    files = sorted(path for path in [*folder.glob("*.json"), *folder.glob("*/*")] if path.suffix in MODEL_SUFFIXES)
    return checksum(*((path.relative_to(folder), path.stat().st_size, path.stat().st_mtime_ns) for path in files))
