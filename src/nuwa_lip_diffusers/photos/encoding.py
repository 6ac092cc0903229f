"""Pixels and metadata to files and PIL images."""

import os
import struct
from contextlib import nullcontext
from io import BytesIO
from pathlib import Path
from typing import IO, Any

import imagecodecs
import numpy as np
import pillow_heif
from PIL import Image, PngImagePlugin
from PIL.ExifTags import IFD, Base

from .metadata import IPTC_RESOURCE, Metadata, load_exif
from .pixels import colour_channels, to_depth, white

FORMATS = {
    **{".png": "PNG", ".tif": "TIFF", ".tiff": "TIFF", ".webp": "WEBP", ".jpg": "JPEG", ".jpeg": "JPEG"},
    **{".jfif": "JPEG", ".avif": "AVIF", ".heic": "HEIF", ".heif": "HEIF", ".hif": "HEIF"},
}
LONGEST_SIDE = {"WEBP": 16383, "JPEG": 65500}
LOSSY_QUALITY = 95
PNG_HEADER = 33  # bytes of the signature and the IHDR chunk, which metadata follows


class DescribedImage(Image.Image):
    """A PIL image whose plain `save` writes the metadata in its `info`. Pillow alone drops most of it.

    Made from 16-bit colour, it shows 8 bits and keeps the rest aside, for `save` and for the next edit.
    """

    _deep: np.ndarray | None = None

    def deep_pixels(self) -> np.ndarray | None:
        """The uint16 pixels behind the image, unless it has been changed since."""
        unchanged = self._deep is not None and np.array_equal(to_depth(self._deep, np.uint8), np.asarray(self))
        return self._deep if unchanged else None

    def save(self, fp: Any, format: str | None = None, **params: Any) -> None:
        is_path = isinstance(fp, str | os.PathLike)
        name = os.fspath(fp) if is_path else str(getattr(fp, "name", ""))
        kind = format.upper() if format else FORMATS.get(Path(name).suffix.lower())
        holds_depth = (kind == "PNG" and self.mode != "CMYK") or (kind == "TIFF" and self.mode != "LA")
        if kind and holds_depth and not params and (deep := self.deep_pixels()) is not None:
            with Path(name).open("wb") if is_path else nullcontext(fp) as file:
                encode(file, kind, deep, self.mode, self.info)
            return
        options = _metadata_options(kind, self.info) if kind in FORMATS.values() else {}
        if not params.keys() & {"quality", "qtables", "lossless"}:
            options |= _quality_options(kind, self.info)
        if kind == "TIFF" and params.get("compression"):  # Pillow fails to compress a TIFF with nested directories
            for directory in (IFD.Exif, IFD.GPSInfo):
                options["exif"].pop(directory, None)
        super().save(fp, format, **options | params)


def to_pil(pixels: np.ndarray, mode: str, metadata: Metadata) -> Image.Image:
    """Pillow has 16 bits for plain grey only; all else becomes 8-bit."""
    deep = pixels if pixels.dtype == np.uint16 else None
    if mode == "L" and deep is not None:
        mode, deep = "I;16", None
    else:
        pixels = to_depth(pixels, np.uint8)
    plain = Image.frombytes(mode, pixels.shape[1::-1], np.ascontiguousarray(pixels).data)
    image = DescribedImage()
    vars(image).update(vars(plain), info=dict(metadata), _deep=deep)
    return image


def choose_format(path: Path, pixels: np.ndarray | None = None, mode: str = "RGB") -> str:
    """The format that the suffix names. It is an error if that format would lose the photo's alpha, inks or depth."""
    kind = FORMATS.get(path.suffix.lower())
    if kind is None:
        raise ValueError(f"cannot write {path}: its name must end in one of {', '.join(FORMATS)}")
    if pixels is None:
        return kind
    if mode == "CMYK" and kind not in ("TIFF", "JPEG"):
        raise ValueError(f"cannot write {path}: {kind} cannot hold a CMYK photo; use .tif or .jpg")
    if kind == "JPEG" and mode.endswith("A") and pixels[..., -1].min() < white(pixels.dtype):
        raise ValueError(f"cannot write {path}: JPEG would lose the photo's transparency; use .png")
    if kind == "WEBP" and pixels.dtype == np.uint16:
        raise ValueError(f"cannot write {path}: WebP cannot hold 16 bits; use .png or .tif")
    if kind == "TIFF" and mode == "LA" and pixels.dtype != np.uint8:
        raise ValueError(f"cannot write {path}: few programs read 16-bit grey with alpha from TIFF; use .png")
    if kind in LONGEST_SIDE and max(pixels.shape[:2]) > LONGEST_SIDE[kind]:
        raise ValueError(f"cannot write {path}: {kind} holds at most {LONGEST_SIDE[kind]} pixels a side; use .png")
    return kind


def encode(file: IO[bytes], kind: str, pixels: np.ndarray, mode: str, metadata: Metadata) -> None:
    if kind == "TIFF":
        _encode_tiff(file, pixels, mode, metadata)
    elif kind == "PNG" and pixels.dtype != np.uint8:
        _encode_deep_png(file, to_depth(pixels, np.uint16), metadata)
    elif kind == "HEIF":
        _encode_heif(file, pixels, mode, metadata)
    else:
        if kind == "JPEG":
            pixels, mode = colour_channels(pixels, mode), mode.removesuffix("A")
        if kind == "WEBP" and mode in ("L", "LA"):  # WebP stores grey as RGB, which a grey profile does not describe
            metadata = {key: value for key, value in metadata.items() if key != "icc_profile"}
        to_pil(to_depth(pixels, np.uint8), mode, metadata).save(file, kind)


def _quality_options(kind: str | None, metadata: Metadata) -> dict[str, Any]:
    if kind == "JPEG":
        return metadata.get("jpeg_settings", {"quality": LOSSY_QUALITY, "subsampling": 0})
    if kind == "WEBP":
        return {"lossless": True, "exact": True}  # exact: keep the colours under transparent pixels
    return {"quality": LOSSY_QUALITY} if kind in ("AVIF", "HEIF") else {}


def _metadata_options(kind: str | None, metadata: Metadata) -> dict[str, Any]:
    options: dict[str, Any] = {key: metadata[key] for key in ("icc_profile", "dpi", "exif", "xmp") if key in metadata}
    if kind == "PNG":
        options["pnginfo"] = _png_chunks(metadata)
    elif kind == "TIFF":
        options["exif"] = _tiff_tags(metadata)
    elif kind == "JPEG" and (iptc := metadata.get("photoshop", {}).get(IPTC_RESOURCE)):
        resource = b"Photoshop 3.0\x008BIM" + struct.pack(">HHI", IPTC_RESOURCE, 0, len(iptc)) + iptc
        resource += b"\0" * (len(iptc) % 2)
        options["extra"] = b"\xff\xed" + struct.pack(">H", len(resource) + 2) + resource
    return options


def _png_chunks(metadata: Metadata) -> PngImagePlugin.PngInfo:
    chunks = PngImagePlugin.PngInfo()
    for key, value in metadata.items():
        if isinstance(value, str) or key == "comment":
            chunks.add_text(key, value)
    if "xmp" in metadata:
        chunks.add_itxt("XML:com.adobe.xmp", metadata["xmp"])
    if "gamma" in metadata:
        chunks.add(b"gAMA", struct.pack(">I", round(metadata["gamma"] * 100_000)))
    if "chromaticity" in metadata:
        chunks.add(b"cHRM", b"".join(struct.pack(">I", round(x * 100_000)) for x in metadata["chromaticity"]))
    if "srgb" in metadata:
        chunks.add(b"sRGB", bytes([metadata["srgb"]]))
    if "cicp" in metadata:
        chunks.add(b"cICP", bytes([*metadata["cicp"], 0, 1]))  # RGB at full range
    return chunks


def _encode_deep_png(file: IO[bytes], pixels: np.ndarray, metadata: Metadata) -> None:
    """libpng encodes the pixels; Pillow encodes the metadata, in a one-pixel PNG whose chunks are moved over."""
    carrier = BytesIO()
    to_pil(np.zeros((1, 1, 1), np.uint8), "L", metadata).save(carrier, "PNG")
    chunks = carrier.getvalue()
    encoded = memoryview(imagecodecs.png_encode(np.ascontiguousarray(pixels)))
    file.writelines([encoded[:PNG_HEADER], chunks[PNG_HEADER : chunks.rindex(b"IDAT") - 4], encoded[PNG_HEADER:]])


def _encode_heif(file: IO[bytes], pixels: np.ndarray, mode: str, metadata: Metadata) -> None:
    if pixels.dtype != np.uint8:
        pixels, mode = to_depth(pixels, np.uint16), mode + ";16"
    heif = pillow_heif.from_bytes(mode, pixels.shape[1::-1], pixels.tobytes())
    heif.info.update({key: metadata[key] for key in ("icc_profile", "exif", "xmp") if key in metadata})
    colour = dict(zip(("color_primaries", "transfer_characteristics"), metadata.get("cicp", ()), strict=False))
    heif.save(file, quality=LOSSY_QUALITY, **colour)


def _tiff_tags(metadata: Metadata) -> Image.Exif:
    tags = load_exif(metadata)
    extras = {
        Base.InterColorProfile: metadata.get("icc_profile"),
        Base.XMLPacket: metadata.get("xmp"),
        Base.IPTCNAA: metadata.get("photoshop", {}).get(IPTC_RESOURCE),
    }
    tags.update({tag: value for tag, value in extras.items() if value})
    if dpi := metadata.get("dpi"):
        tags.update({Base.XResolution: dpi[0], Base.YResolution: dpi[1], Base.ResolutionUnit: 2})
    return tags


def _encode_tiff(file: IO[bytes], pixels: np.ndarray, mode: str, metadata: Metadata) -> None:
    """Uncompressed, in one strip. Pillow's writer lacks 16-bit colour and other writers lack EXIF."""
    if pixels.dtype.kind == "f" and mode != "L":
        pixels = to_depth(pixels, np.uint16)
    height, width, channels = pixels.shape
    tags = _tiff_tags(metadata)
    tags.endian = tags.endian or "<"
    tags.update(
        {
            Base.ImageWidth: width,
            Base.ImageLength: height,
            Base.SamplesPerPixel: channels,
            Base.BitsPerSample: (8 * pixels.itemsize,) * channels,
            Base.SampleFormat: (3 if pixels.dtype.kind == "f" else 1,) * channels,
            Base.PhotometricInterpretation: {"L": 1, "RGB": 2, "CMYK": 5}[mode.removesuffix("A")],
            Base.Compression: 1,
            Base.RowsPerStrip: height,
            Base.StripByteCounts: pixels.nbytes,
            Base.StripOffsets: 0,  # Pillow counts it from the end of the tags
        }
    )
    if mode.endswith("A"):
        tags[Base.ExtraSamples] = 2  # straight alpha
    file.write(tags.tobytes().removeprefix(b"Exif\0\0"))
    file.write(np.ascontiguousarray(pixels, tags.endian + pixels.dtype.char).data)
