"""Files and PIL images to upright pixels, at their full depth."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pillow_heif
import tifffile
from PIL import Image, UnidentifiedImageError
from PIL.ExifTags import Base

from .metadata import Metadata, read_code_points, read_metadata, read_orientation
from .pixels import MODES, from_unit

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
            pixels, mode, metadata = _decode_deep(image, path) or decode_pil(image)
            if image.format in ("PNG", "HEIF", "AVIF") and "icc_profile" not in metadata:
                file.seek(0)
                metadata |= read_code_points(file.read(1 << 14))
            return pixels, mode, metadata
        except UnidentifiedImageError:
            raise ValueError(f"{path} is not a readable image ({', '.join(READABLE_FORMATS)})") from None
        except (OSError, ValueError, TypeError, SyntaxError, RuntimeError, EOFError) as error:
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
    return pixels, _mode(image, pixels), metadata


def _mode(image: Image.Image, pixels: np.ndarray) -> str:
    return "CMYK" if image.mode == "CMYK" else MODES[pixels.shape[2]]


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
    if image.format not in DEEP_DECODERS:
        return None
    orientation = read_orientation(image) if image.format == "TIFF" else None  # loading would clear it
    stored = DEEP_DECODERS[image.format](image, path)
    if stored is None:
        return None
    orientation = orientation or read_orientation(image)
    stored = np.atleast_3d(stored)
    pixels = np.empty((stored.swapaxes(0, 1) if orientation > 4 else stored).shape, stored.dtype)
    _stored_view(pixels, orientation)[:] = stored
    return pixels, _mode(image, pixels), read_metadata(image, sideways=orientation > 4)


def _deep_png(image: Any, path: Path) -> np.ndarray | None:
    return imagecodecs.png_decode(path.read_bytes()) if ";16" in image.tile[0].args else None


def _deep_tiff(image: Any, path: Path) -> np.ndarray | None:
    if max(image.tag_v2.get(Base.BitsPerSample, (1,))) <= 8 or len(image.getbands()) == 1:
        return None
    pixels = tifffile.imread(path, key=0)
    if image.tag_v2.get(Base.PlanarConfiguration) == 2:
        pixels = pixels.transpose(1, 2, 0)
    if image.tag_v2.get(Base.ExtraSamples) == (1,):  # colours are multiplied by alpha
        pixels[..., :3] = from_unit(pixels[..., :3] / np.maximum(pixels[..., 3:], 1), pixels.dtype)
    return pixels[..., : len(image.getbands())]


def _deep_heif(image: Any, path: Path) -> np.ndarray | None:
    if image.info["bit_depth"] <= 8:
        return None
    pixels = np.asarray(pillow_heif.open_heif(path, convert_hdr_to_8bit=False, hdr_to_16bit=False))
    return _widen(pixels, image.info["bit_depth"])


def _deep_avif(image: Any, path: Path) -> np.ndarray | None:
    data = path.read_bytes()
    flags = data[data.index(b"av1C") + 6]  # neither library reports the depth; the codec's configuration box does
    if not flags & 0x40:
        return None
    return _widen(imagecodecs.avif_decode(data), 12 if flags & 0x20 else 10)


def _widen(pixels: np.ndarray, bits: int) -> np.ndarray:
    """Stretch values of `bits` bits over 16, so that white stays white."""
    return pixels << (16 - bits) | pixels >> (2 * bits - 16)


DEEP_DECODERS = {"PNG": _deep_png, "TIFF": _deep_tiff, "HEIF": _deep_heif, "AVIF": _deep_avif}
