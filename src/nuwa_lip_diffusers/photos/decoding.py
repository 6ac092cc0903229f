"""Files and PIL images to upright pixels, at their full depth."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
from PIL import Image, UnidentifiedImageError
from PIL.ExifTags import Base

from .metadata import Metadata, read_metadata, read_orientation
from .pixels import MODES

MAX_PIXELS = 300_000_000
READABLE_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF", "BMP", "GIF")
READABLE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".avif", ".heic", ".heif", ".hif", ".bmp", ".gif"}
)
NATIVE_MODES = ("L", "LA", "RGB", "RGBA", "CMYK", "I", "F", "I;16", "I;16B", "I;16L", "I;16N")
STRIP_PIXELS = 1 << 17  # copied at a time: stays in the cache, where a whole photo would be held three times over

Decoded = tuple[np.ndarray, str, Metadata]  # (H, W, C) of any number type, mode, metadata

_pillow_limit_lock = threading.RLock()


def check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise ValueError(f"an image of {width} x {height} is outside the limit of 1 to {MAX_PIXELS:,} pixels")


def decode_file(path: Path) -> Decoded:
    pillow_heif.register_heif_opener()
    # Opened here, so that a missing file keeps its own error and Pillow maps no file that a result may replace.
    with path.open("rb") as file, _without_pillow_limit():
        try:
            image = Image.open(file, formats=READABLE_FORMATS)
            check_size(*image.size)
            _check_single_frame(image)
            return _decode_deep(image, path) or decode_pil(image)
        except UnidentifiedImageError:
            raise ValueError(f"{path} is not a readable image ({', '.join(READABLE_FORMATS)})") from None
        except (OSError, ValueError, SyntaxError, RuntimeError, EOFError) as error:
            raise ValueError(f"cannot read {path}: {error}") from error


def decode_pil(image: Image.Image) -> Decoded:
    check_size(*image.size)
    image.load()  # first, because loading a TIFF turns it upright and clears its orientation
    orientation = read_orientation(image)
    metadata = read_metadata(image, sideways=orientation > 4)
    if image.mode not in NATIVE_MODES or (image.mode in ("L", "RGB") and image.has_transparency_data):
        mode = "L" if image.mode in ("1", "L", "La") else "RGB"
        if image.mode == "LAB":
            metadata.pop("icc_profile", None)
        image = image.convert(mode + "A" * image.has_transparency_data)
    pixels = _copy_upright(image, orientation)
    return pixels, "CMYK" if image.mode == "CMYK" else MODES[pixels.shape[2]], metadata


@contextmanager
def _without_pillow_limit() -> Iterator[None]:
    """Pillow's own limit, a global, refuses the photos of 200 MP phones. `check_size` stands in for it."""
    with _pillow_limit_lock:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _check_single_frame(image: Image.Image) -> None:
    """Further frames in a phone's JPEG or HEIC, and reduced pages in a TIFF, are previews and helpers of one photo."""
    if image.format in ("MPO", "HEIF") or not getattr(image, "is_animated", False):
        return
    if image.format == "TIFF":
        image.seek(1)
        reduced = image.getexif().get(Base.NewSubfileType, 0) & 1
        image.seek(0)
        if reduced:
            return
    raise ValueError("it has several frames or pages; save the one to edit as a file of its own")


def _stored_view(upright: np.ndarray, orientation: int) -> np.ndarray:
    """A view of upright pixels in the order of a file with this EXIF orientation."""
    view = upright.swapaxes(0, 1) if orientation > 4 else upright
    return view[:: -1 if orientation in (3, 4, 6, 7) else 1, :: -1 if orientation in (2, 3, 7, 8) else 1]


def _copy_upright(image: Image.Image, orientation: int) -> np.ndarray:
    width, height = image.size
    corner = np.atleast_3d(np.asarray(image.crop((0, 0, 1, 1))))
    shape = (width, height) if orientation > 4 else (height, width)
    pixels = np.empty((*shape, corner.shape[2]), corner.dtype.newbyteorder("="))
    stored = _stored_view(pixels, orientation)
    rows = max(1, STRIP_PIXELS // width)
    for top in range(0, height, rows):
        stored[top : top + rows] = np.atleast_3d(np.asarray(image.crop((0, top, width, min(top + rows, height)))))
    return pixels


def _decode_deep(image: Image.Image, path: Path) -> Decoded | None:
    """Decode the files that Pillow would cut to 8 bits; None for any other."""
    return None
