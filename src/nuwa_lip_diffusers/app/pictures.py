"""Photos kept on disk, so that old versions and idle visitors hold no memory."""

import secrets
import weakref
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from ..photos import Photo
from ..photos.geometry import Box, frame_of

new_id = partial(secrets.token_hex, 16)


class Layer:
    """The pixels of `box` in a file, which lasts as long as this object."""

    def __init__(self, photo: Photo, box: Box, folder: Path) -> None:
        self.id, self.box, self.mode, self.metadata = new_id(), box, photo.mode, photo.metadata
        self._file = folder / f"{self.id}.npy"
        weakref.finalize(self, self._file.unlink, missing_ok=True)
        np.save(self._file, photo.pixels[box.slices])

    def read(self, box: Box) -> np.ndarray:
        """A read-only view, (h, w, C), of a part of the layer. `box` is in the photo's pixels."""
        return np.asarray(np.load(self._file, mmap_mode="r"))[box.moved(-self.box.left, -self.box.top).slices]


@dataclass(frozen=True, eq=False)
class Picture:
    """A photo as it was opened or extended, and the fills on top of it, oldest first."""

    canvas: Layer
    patches: tuple[Layer, ...] = ()
    id: str = field(default_factory=new_id)

    @classmethod
    def store(cls, photo: Photo, folder: Path) -> "Picture":
        return cls(Layer(photo, frame_of(photo.pixels), folder))

    @property
    def frame(self) -> Box:
        return self.canvas.box

    @property
    def size(self) -> tuple[int, int]:
        return self.frame.width, self.frame.height

    def patched(self, result: Photo, changed: Box, folder: Path) -> "Picture":
        """`result`, which differs from this picture only in `changed`."""
        return replace(self, patches=(*self.patches, Layer(result, changed, folder)), id=new_id())

    def read(self, box: Box | None = None) -> Photo:
        box = box or self.frame
        pixels = self.canvas.read(box).copy()
        for patch in self.patches:
            if patch.box.overlaps(box):
                shared = patch.box.within(box)
                pixels[shared.moved(-box.left, -box.top).slices] = patch.read(shared)
        return Photo(pixels, self.canvas.mode, self.canvas.metadata)
