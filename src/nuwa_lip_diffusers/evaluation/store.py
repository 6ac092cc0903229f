"""A report's pictures and their scores on disk, which is what lets a run stream and resume.

Every name holds a digest of what decided the content, so a changed photo, mask, seed or model is never mistaken for
finished work.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import groupby
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from ..files import staged
from .cases import Case
from .methods import Method
from .truth import Scores

PICTURES = "pictures"
GREY = 128


@dataclass(frozen=True, slots=True)
class Entry:
    """A case without its arrays."""

    stem: str
    name: str
    caption: str
    seed: int
    area: float
    blemish: bool = False
    wrong_caption: str = ""


@dataclass(frozen=True)
class MethodOutputs:
    """The pictures of one method."""

    name: str
    folder: Path
    settings: Mapping[str, object]
    wrong_captions: bool = False

    def path(self, entry: Entry) -> Path:
        ending = f"-{_digest(entry.wrong_caption.encode())}" if self.wrong_captions else ""
        return self.folder / f"{entry.stem}{ending}.png"

    def picture(self, entry: Entry) -> np.ndarray:
        with Image.open(self.path(entry)) as image:
            return np.array(image)

    def costs(self, entry: Entry) -> dict[str, float]:
        with Image.open(self.path(entry)) as image:
            return json.loads(image.info["costs"])

    def add_picture(self, entry: Entry, picture: np.ndarray, costs: Mapping[str, float] | None = None) -> None:
        notes = PngInfo()  # in the same file, so that a run which is killed leaves both or neither
        notes.add_text("costs", json.dumps(costs or {}))
        self._scores_path(entry).unlink(missing_ok=True)
        with staged(self.path(entry)) as draft:
            Image.fromarray(picture).save(draft, pnginfo=notes, compress_level=1)

    def scores(self, entry: Entry) -> Scores:
        if not self._scores_path(entry).exists():
            return {}
        with np.load(self._scores_path(entry)) as file:
            return dict(file)

    def set_scores(self, entry: Entry, scores: Scores) -> None:
        with staged(self._scores_path(entry)) as draft:
            np.savez(draft, allow_pickle=False, **scores)

    def _scores_path(self, entry: Entry) -> Path:
        return self.path(entry).with_suffix(".npz")


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.originals = MethodOutputs("Original", folder / PICTURES / "original", {})
        self.holes = MethodOutputs("Mask", folder / PICTURES / "mask", {})
        if folder.exists() and any(folder.iterdir()) and not (folder / PICTURES / "mask").is_dir():
            raise ValueError(f"{folder} holds something other than a report: name a new or empty folder")

    def add_case(self, case: Case) -> Entry:
        digest = _digest(case.photo.tobytes(), case.hole.tobytes(), json.dumps([case.caption, case.seed]).encode())
        stem = f"{case.position:06}-{digest}"
        entry = Entry(stem, case.name, case.caption, case.seed, float(case.hole.mean()), case.blemish)
        for album, picture in ((self.holes, case.hole), (self.originals, case.photo)):
            if not album.path(entry).exists():
                album.add_picture(entry, picture)
        return entry

    def outputs_of(self, method: Method) -> MethodOutputs:
        identity = json.dumps([method.name, method.settings, version("nuwa-lip-diffusers")], sort_keys=True)
        label = re.sub(r"[^a-z0-9]+", "-", method.name.lower())[-40:].strip("-")
        folder = self.folder / PICTURES / f"{label}-{_digest(identity.encode())}"
        return MethodOutputs(method.name, folder, method.settings, method.wrong_captions)

    def blanked(self, entry: Entry) -> np.ndarray:
        return np.where(self.holes.picture(entry)[..., None], np.uint8(GREY), self.originals.picture(entry))


def with_wrong_captions(entries: list[Entry]) -> list[Entry]:
    """Give each entry the next caption in the list that differs from its own, going round at the end."""
    runs = [(caption, list(run)) for caption, run in groupby(entries, lambda entry: entry.caption)]
    result = []
    for index, (caption, run) in enumerate(runs):
        following = (runs[(index + step) % len(runs)][0] for step in range(1, len(runs)))
        wrong = next((other for other in following if other != caption), "")
        result += [replace(entry, wrong_caption=wrong) for entry in run]
    return result


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:12]
