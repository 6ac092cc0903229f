"""Which format a file has, whatever its name says, and Pillow's reader for it."""

import re
from importlib import import_module
from typing import IO

from PIL import ImageFile

# A pattern for the first bytes, and the reader. `Image.open` would hide why a reader fails.
READABLE_FORMATS = {
    "JPEG": (rb"\xff\xd8\xff", "PIL.JpegImagePlugin", "jpeg_factory"),
    "PNG": (rb"\x89PNG\r\n\x1a\n", "PIL.PngImagePlugin", "PngImageFile"),
    "WEBP": (rb"RIFF....WEBP", "PIL.WebPImagePlugin", "WebPImageFile"),
    "TIFF": (rb"II[*+]\0|MM\0[*+]", "PIL.TiffImagePlugin", "TiffImageFile"),
    "AVIF": (rb"....ftyp(....)*avi[fs]", "PIL.AvifImagePlugin", "AvifImageFile"),
    "HEIF": (rb"....ftyp(....)*(hei[cxms]|hev[cxms]|mif1|msf1)", "pillow_heif", "HeifImageFile"),
    "BMP": (rb"BM", "PIL.BmpImagePlugin", "BmpImageFile"),
    "GIF": (rb"GIF8[79]a", "PIL.GifImagePlugin", "GifImageFile"),
}


def identify(head: bytes) -> str | None:
    return next((kind for kind, (start, *_) in READABLE_FORMATS.items() if re.match(start, head, re.DOTALL)), None)


def open_as(kind: str, file: IO[bytes]) -> ImageFile.ImageFile:
    _, module, reader = READABLE_FORMATS[kind]
    return getattr(import_module(module), reader)(file)
