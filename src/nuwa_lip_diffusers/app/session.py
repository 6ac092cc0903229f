"""What the server keeps for one browser tab: the photo, its earlier versions, and the fills on offer."""

import base64
import secrets
import shutil
import tempfile
import threading
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

import numpy as np
from gradio_client.utils import strip_invalid_filename_characters

from ..photos import Photo, extend_canvas
from ..photos.geometry import Box
from .patches import apply_patch
from .previews import decode_strokes, encode_preview, encode_strokes, shrink

UNDO_STEPS = 20
INK = "#ff2d75"


@dataclass(frozen=True)
class Picture:
    """A photo at full size, its preview, and the preview as a file for the browser."""

    photo: Photo
    preview: Photo
    file: Path


@dataclass(frozen=True)
class Fill:
    """`picture` previews the whole result, but its photo is only the patch in `box`."""

    picture: Picture
    box: Box
    seed: int


@dataclass
class Version:
    """The photo after some edits. `strokes` is a layer as a data URL; `added`, bool (H, W), is unfilled new canvas."""

    name: str
    picture: Picture
    strokes: str | None = None
    added: np.ndarray | None = None

    def hole(self, grow: int = 0) -> np.ndarray:
        painted = decode_strokes(base64.b64decode((self.strokes or "").partition(",")[2]), self.picture.photo, grow)
        return painted if self.added is None else painted | self.added


@dataclass
class Session:
    """Gradio serves the files under `root` to whoever knows their names, so `folder` has one that nobody can guess."""

    root: Path
    versions: list[Version] = field(default_factory=list)
    fills: list[list[Fill]] = field(default_factory=list)  # a list for each model
    chosen: Fill | None = None
    stop: threading.Event = field(default_factory=threading.Event)  # of the latest run

    def __post_init__(self) -> None:
        self.folder = self.root / secrets.token_hex(16)

    @property
    def current(self) -> Version:
        if not self.versions:
            raise ValueError("open a photo first")
        return self.versions[-1]

    def open(self, name: str, photo: Photo, hole: np.ndarray | None = None) -> None:
        stem = strip_invalid_filename_characters(Path(name).stem, max_bytes=150).strip(". ") or "photo"
        self._move_to([*self.versions, Version(stem, self.store(photo, shrink(photo)), as_layer(hole))])

    def extend(self, strokes: str, left: float, top: float, right: float, bottom: float) -> None:
        """Add those shares of the photo's width or height. What is painted stays where it is on the photo."""
        old = self.current
        old.strokes, (width, height) = strokes, old.picture.photo.size
        x, y, x2, y2 = (round(pixels) for pixels in (left * width, top * height, right * width, bottom * height))
        photo, added = extend_canvas(old.picture.photo, x, y, x2, y2)
        if not added.any():
            raise ValueError("choose a side to extend")
        painted, inside = np.zeros_like(added), np.s_[y : y + height, x : x + width]
        painted[inside] = replace(old, added=None).hole()
        added[inside] = False if old.added is None else old.added
        self._move_to([*self.versions, Version(old.name, self.store(photo, shrink(photo)), as_layer(painted), added)])

    def offer(self, fills: list[list[Fill]]) -> None:
        self.fills, self.chosen = fills, fills[0][0]
        self._drop_unused_files()

    def keep(self) -> None:
        if self.chosen is None:
            raise ValueError("there is no fill to keep yet")
        picture = replace(self.chosen.picture, photo=self._on_disk(self._result()))
        self._move_to([*self.versions, Version(self.current.name, picture)])

    def undo(self) -> None:
        if len(self.versions) < 2:
            raise ValueError("there is nothing to undo")
        self._move_to(self.versions[:-1])

    def save(self, suffix: str | None) -> Path:
        """Write the chosen fill, or else the photo as it stands. Without a suffix, in a format that loses nothing."""
        if self.chosen is None and self.current.added is not None:
            raise ValueError("the new canvas is still blank; fill it first, or undo")
        photo = self._result()
        suffix = suffix or (".tif" if photo.mode == "CMYK" else ".png")
        path = self.folder / f"{self.current.name}-filled{suffix}"
        photo.save(path)
        return path

    def store(self, photo: Photo, preview: Photo) -> Picture:
        data, kind = encode_preview(preview)
        self.folder.mkdir(exist_ok=True)
        file = self.folder / f"{secrets.token_hex(8)}.{kind}"
        file.write_bytes(data)
        return Picture(self._on_disk(photo), self._on_disk(preview), file)

    def close(self) -> None:
        self.stop.set()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _result(self) -> Photo:
        photo, fill = self.current.picture.photo, self.chosen
        return apply_patch(photo, fill.box, fill.picture.photo) if fill else photo

    def _on_disk(self, photo: Photo) -> Photo:
        """The photo with its pixels in a nameless file, so that old versions and idle visitors hold no memory."""
        with tempfile.TemporaryFile(dir=self.root) as file:
            file.write(np.ascontiguousarray(photo.pixels).data)
            file.flush()
            pixels = np.memmap(file, photo.pixels.dtype, "r", shape=photo.pixels.shape)
        return replace(photo, pixels=np.asarray(pixels))

    def _move_to(self, versions: list[Version]) -> None:
        self.stop.set()  # a fill under way belongs to the version that is being left
        self.versions, self.fills, self.chosen = versions[-1 - UNDO_STEPS :], [], None
        self._drop_unused_files()

    def _drop_unused_files(self) -> None:
        used = {old.picture.file for old in self.versions} | {fill.picture.file for fill in chain(*self.fills)}
        for path in set(self.folder.iterdir()) - used:
            if path.is_file():  # a folder holds a download that is being written
                path.unlink(missing_ok=True)


def as_layer(hole: np.ndarray | None) -> str | None:
    return None if hole is None else data_url(encode_strokes(hole, INK), "png")


def data_url(data: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
