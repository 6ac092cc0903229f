"""Pixels and metadata to the bytes of a file."""

import struct
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from io import BytesIO
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageFile

from .formats import boxes, heif, png, tiff
from .formats.pillow_limits import overridden
from .metadata import Metadata, iptc_of
from .metadata.colour import check_colour_space, with_profile
from .metadata.exif import shorten_exif
from .metadata.iptc import RESOURCE, as_photoshop_resource, shorten_iptc
from .metadata.xmp import shorten_xmp
from .pixels import colour_channels, to_depth, white

FORMATS = {
    **{".png": "PNG", ".tif": "TIFF", ".tiff": "TIFF", ".webp": "WEBP", ".jpg": "JPEG", ".jpeg": "JPEG"},
    **{".jfif": "JPEG", ".avif": "AVIF", ".heic": "HEIF", ".heif": "HEIF", ".hif": "HEIF"},
}
DEEP_FORMATS = ("PNG", "TIFF", "HEIF")  # those that are written with more than 8 bits
LONGEST_SIDE = {"PNG": 1_000_000, "WEBP": 16383, "JPEG": 65500, "AVIF": 32768, "HEIF": 32768}
LOSSY_QUALITY = 95
JPEG_SEGMENT = 65500  # bytes that fit in one, after its name
METADATA_OPTIONS = ("icc_profile", "dpi", "exif", "xmp", "comment")  # Pillow's `save` takes these by their names
PLAIN_PNG_MODES = ("L", "LA", "RGB", "RGBA", "I;16")
# Whoever passes one of these to `save` wants Pillow's own PNG encoder.
PILLOW_PNG_OPTIONS = {"compress_level", "compress_type", "optimize", "dictionary", "save_all", "append_images"}


def choose_format(path: Path, pixels: np.ndarray, mode: str, metadata: Metadata) -> str:
    """The format that the suffix names. It is an error if it would lose the photo's alpha, inks, depth or colours."""
    try:
        kind = FORMATS.get(path.suffix.lower())
        if kind is None:
            raise ValueError(f"its name must end in one of {', '.join(FORMATS)}")
        if mode == "CMYK" and kind not in ("TIFF", "JPEG"):
            raise ValueError(f"{kind} cannot hold a CMYK photo; use .tif or .jpg")
        if kind == "JPEG" and mode.endswith("A") and pixels[..., -1].min() < white(pixels.dtype):
            raise ValueError("JPEG would lose the photo's transparency; use .png")
        if kind == "WEBP" and (pixels.dtype == np.uint16 or metadata.get("float_samples")):
            raise ValueError("WebP cannot hold 16 bits; use .png or .tif")
        if kind in LONGEST_SIDE and max(pixels.shape[:2]) > LONGEST_SIDE[kind]:
            larger = ".tif" if kind == "PNG" else ".png"
            raise ValueError(f"{kind} holds at most {LONGEST_SIDE[kind]} pixels a side; use {larger}")
        check_colour_space(kind, metadata)
    except ValueError as error:
        raise ValueError(f"cannot write {path}: {error}") from None
    return kind


def plain_image(pixels: np.ndarray, mode: str) -> Image.Image:
    return Image.frombytes(mode, pixels.shape[1::-1], np.ascontiguousarray(pixels).data)


def encode_pixels(
    file: IO[bytes], kind: str, pixels: np.ndarray, mode: str, metadata: Metadata, options: Metadata
) -> None:
    """Write at the photo's depth, where the format has it. `options` are those of Pillow's `save`."""
    if pixels.dtype.kind == "f" and not (kind == "TIFF" and (mode == "L" or metadata.get("float_samples"))):
        pixels = to_depth(pixels, np.uint16)
    if kind == "HEIF":
        metadata = with_profile(kind, mode, metadata)
        file.write(heif.encode_heic(pixels, mode, metadata, {"quality": LOSSY_QUALITY} | options))
    elif kind in ("TIFF", "PNG"):
        # Pillow is slow at these and lacks their depths, so it writes the metadata and the options around one pixel.
        metadata = with_profile(kind, mode, metadata)
        carrier = _save_with_pillow(Image.new("L", (1, 1)), kind, _pillow_options(kind, metadata, options))
        if kind == "PNG":
            png.write_png(file, pixels, carrier)
        else:
            tags = tiff.merge_tags(metadata | options, carrier)
            tiff.write_tiff(file, pixels, mode, tags, compress=options.get("compression") not in (None, "raw"))
    else:
        if kind == "JPEG":
            pixels, mode = colour_channels(pixels, mode), mode.removesuffix("A")
        encode_image(file, kind, plain_image(to_depth(pixels, np.uint8), mode), metadata, options)


def encode_image(file: IO[bytes], kind: str, image: Image.Image, metadata: Metadata, options: Metadata) -> None:
    """Write with Pillow, in any of its formats. Ours get the photo's metadata, and a quality that does no harm."""
    if kind not in FORMATS.values():
        file.write(_save_with_pillow(image, kind, options))
        return
    metadata = with_profile(kind, image.mode, metadata)
    if kind == "PNG" and image.mode in PLAIN_PNG_MODES and not options.keys() & PILLOW_PNG_OPTIONS:
        carrier = _save_with_pillow(image.crop((0, 0, 1, 1)), kind, _pillow_options(kind, metadata, options))
        png.write_png(file, np.asarray(image), carrier)
        return
    data = _save_with_pillow(image, kind, _pillow_options(kind, metadata, options))
    if kind == "TIFF":
        tiff.retag(file, data, tiff.merge_tags(metadata | options, data))
    elif kind == "AVIF" and "cicp" in metadata:
        file.write(boxes.with_code_points(data, metadata["cicp"]))
    else:
        file.write(data)


def _save_with_pillow(image: Image.Image, kind: str, options: Metadata) -> bytes:
    """Into memory, since Pillow writes to a file's descriptor and overlooks a write that falls short."""
    if kind == "HEIF":
        import pillow_heif

        pillow_heif.register_heif_opener()
    # A progressive JPEG must fit in one block, and Pillow's guess is too small for a grainy photo.
    block = 8 * image.width * image.height if options.get("progressive") or options.get("optimize") else 0
    memory = BytesIO()
    with overridden(ImageFile, MAXBLOCK=max(block, ImageFile.MAXBLOCK)) if block else nullcontext():
        Image.Image.save(image, memory, kind, **options)
    return memory.getvalue()


def _pillow_options(kind: str, metadata: Metadata, options: Metadata) -> Metadata:
    """The caller's `options`, over those that the metadata gives."""
    if kind == "JPEG":
        metadata = _fit_in_jpeg(metadata)
    inherited = {key: metadata[key] for key in METADATA_OPTIONS if metadata.get(key) is not None}
    if not options.keys() & {"quality", "qtables", "lossless"}:
        inherited |= _quality_options(kind, metadata)
    if kind == "PNG":
        return inherited | options | {"pnginfo": png.metadata_chunks(metadata | options, options.get("pnginfo"))}
    if kind == "TIFF":  # `merge_tags` adds these
        return {key: value for key, value in (inherited | options).items() if key not in ("exif", "xmp", "comment")}
    if kind == "HEIF":
        inherited |= heif.heic_colour_options(metadata)
    elif kind == "JPEG" and (iptc := iptc_of(metadata)):
        segment = b"Photoshop 3.0\0" + as_photoshop_resource(iptc)
        inherited["extra"] = b"\xff\xed" + struct.pack(">H", len(segment) + 2) + segment
    return inherited | options


def _quality_options(kind: str, metadata: Metadata) -> Metadata:
    if kind == "JPEG":
        return metadata.get("jpeg_settings", {"quality": LOSSY_QUALITY, "subsampling": 0})
    if kind == "WEBP":
        return {"lossless": True, "exact": True}  # exact: keep the colours under transparent pixels
    return {"quality": LOSSY_QUALITY} if kind in ("AVIF", "HEIF") else {}


def _fit_in_jpeg(metadata: Metadata) -> Metadata:
    """Each kind of metadata gets one segment of 64 KB. The longest fields give way, so that the fill is saved."""

    def fit(name: str, data: bytes, shorten: Callable[[bytes, int], bytes]) -> bytes:
        if len(data) <= JPEG_SEGMENT:
            return data
        warnings.warn(f"JPEG has 64 KB for {name}, so its longest fields are left out; PNG holds all.", stacklevel=2)
        return shorten(data, JPEG_SEGMENT)

    comment = metadata.get("comment", b"")
    return metadata | {
        "exif": fit("EXIF", metadata.get("exif", b""), shorten_exif),
        "xmp": fit("XMP", metadata.get("xmp", b""), shorten_xmp),
        "photoshop": {RESOURCE: fit("IPTC", iptc_of(metadata), shorten_iptc)},
        "comment": fit("a comment", comment.encode() if isinstance(comment, str) else comment, lambda *_: b""),
    }
