"""The PIL image that the pipeline returns."""

import os
import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from ..files import staged
from .encoding import DEEP_FORMATS, FORMATS, encode_image, encode_pixels, plain_image
from .metadata import Metadata
from .pixels import to_depth


class DescribedImage(Image.Image):
    """A PIL image whose `save` writes the metadata in its `info`, and writes a file wholly or not at all.

    Made from 16-bit colour or a floating-point file, it shows 8 bits and keeps the rest aside, for `save` and for the
    next edit.
    """

    _deep: np.ndarray | None = None

    def deep_pixels(self) -> np.ndarray | None:
        """The pixels behind the image, unless it has been changed since."""
        unchanged = self._deep is not None and np.array_equal(
            to_depth(self._deep, np.uint8), np.atleast_3d(np.asarray(self))
        )
        return self._deep if unchanged else None

    def save(
        self,
        fp: str | bytes | os.PathLike[str] | os.PathLike[bytes] | IO[bytes],
        format: str | None = None,
        **params: object,
    ) -> None:
        name = fp if isinstance(fp, str | bytes | os.PathLike) else getattr(fp, "name", "")
        path = Path("" if isinstance(name, int) else os.fsdecode(name))
        suffix = path.suffix.lower()
        kind = format.upper() if format else FORMATS.get(suffix) or Image.registered_extensions().get(suffix)
        if kind is None:
            raise ValueError(f"unknown file extension: {suffix}")
        if isinstance(exif := params.get("exif"), Image.Exif):
            params["exif"] = exif.tobytes()
        with ExitStack() as stack:
            if isinstance(fp, str | bytes | os.PathLike):
                draft = stack.enter_context(staged(path))
                if params.get("append"):
                    shutil.copyfile(path, draft)
                fp = stack.enter_context(draft.open("r+b" if params.get("append") else "wb"))
            self._write(getattr(fp, "buffer", fp), kind, params)  # Pillow takes sys.stdout too

    def _write(self, file: IO[bytes], kind: str, options: Metadata) -> None:
        one_picture = not options.keys() & {"save_all", "append_images"}
        holds_depth = kind in DEEP_FORMATS and (kind == "TIFF" or self.mode != "CMYK")
        if options.get("append"):  # a page for a PDF or a TIFF that is there already
            super().save(file, kind, **options)
        elif one_picture and holds_depth and (deep := self.deep_pixels()) is not None:
            encode_pixels(file, kind, deep, self.mode, self.info, options)
        else:
            encode_image(file, kind, self, self.info, options)


def to_pil(pixels: np.ndarray, mode: str, metadata: Metadata) -> DescribedImage:
    """Pillow has 16 bits for plain grey only; all else becomes 8-bit."""
    deep = pixels if pixels.dtype == np.uint16 or metadata.get("float_samples") else None
    if mode == "L" and pixels.dtype == np.uint16:
        mode, deep = "I;16", None
    else:
        pixels = to_depth(pixels, np.uint8)
    image = _adopt(plain_image(pixels, mode))
    image.info, image._deep = dict(metadata), deep
    return image


def _adopt(plain: Image.Image) -> DescribedImage:
    """Copies Pillow's private state, since it has no public way to make an image of a subclass."""
    image = DescribedImage()
    vars(image).update(vars(plain))
    return image
