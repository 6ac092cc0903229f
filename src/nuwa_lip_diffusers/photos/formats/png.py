"""PNG: fast compression, 16-bit colour, and the chunks that Pillow skips or fails on."""

import struct
import zlib
from collections.abc import Iterator
from typing import IO

import numpy as np
from PIL import PngImagePlugin

from ..metadata import Metadata, iptc_of
from ..metadata.iptc import as_photoshop_resource

SIGNATURE = b"\x89PNG\r\n\x1a\n"
HEADER_END, DEPTH_AT = 33, 24  # positions in every file
METADATA_CHUNKS = (b"tEXt", b"zTXt", b"iTXt", b"eXIf", b"tIME", b"pHYs", b"iCCP", b"bKGD")
# libdeflate's. On photos it is some eight times as fast as Pillow's default, for 7% more bytes; level 1 adds up to 22%.
COMPRESSION_LEVEL = 2
IDAT_BYTES = 1 << 20  # in one chunk, since some readers limit a chunk's length


def _chunks(data: bytes | bytearray) -> Iterator[tuple[bytes, memoryview]]:
    """Each chunk's type, and all of its bytes: length, type, content and checksum."""
    start = len(SIGNATURE)
    while start < len(data):
        end = start + 12 + int.from_bytes(data[start : start + 4])
        yield bytes(data[start + 4 : start + 8]), memoryview(data)[start:end]
        start = end


def without_damaged_metadata(data: bytes) -> bytes:
    """Viewers skip a metadata chunk with a wrong checksum, where Pillow refuses the file."""
    sound = (
        chunk
        for kind, chunk in _chunks(data)
        if kind not in METADATA_CHUNKS or zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
    )
    return b"".join([SIGNATURE, *sound])


def read_code_points(data: bytes) -> tuple[int, int] | None:
    return next(((chunk[8], chunk[9]) for kind, chunk in _chunks(data) if kind == b"cICP"), None)


def decode_deep_png(data: bytes) -> np.ndarray:
    import imagecodecs

    return np.atleast_3d(imagecodecs.png_decode(data))


def write_png(file: IO[bytes], pixels: np.ndarray, carrier: bytes) -> None:
    """Write `carrier`, a PNG that Pillow made, with uint8 or uint16 `pixels` in place of its own."""
    import imagecodecs

    header, rows = _filtered(pixels)
    compressed = memoryview(imagecodecs.deflate_encode(rows, level=COMPRESSION_LEVEL))
    file.write(header)
    for kind, chunk in _chunks(carrier):
        if kind == b"IDAT":
            for start in range(0, len(compressed), IDAT_BYTES):
                _write_chunk(file, kind, compressed[start : start + IDAT_BYTES])
        elif kind != b"IHDR":
            file.write(chunk)


def _filtered(pixels: np.ndarray) -> tuple[bytes, bytes | bytearray]:
    """The file's start, and the rows to compress. libpng filters fast, and at level 0 leaves its slow zlib idle."""
    import imagecodecs

    length = pixels.nbytes + len(pixels)  # each row starts by naming its filter
    room = length + length // 16 + 1024  # the library's own guess is too small for a narrow picture
    stored = imagecodecs.png_encode(
        np.ascontiguousarray(pixels), level=0, filter=imagecodecs.PNG.FILTER.PAETH, out=room
    )
    header = bytes(stored[:HEADER_END])
    stored = b"".join(chunk[8:-4] for kind, chunk in _chunks(stored) if kind == b"IDAT")
    return header, imagecodecs.deflate_decode(stored, out=length)


def _write_chunk(file: IO[bytes], kind: bytes, content: memoryview) -> None:
    file.write(struct.pack(">I4s", len(content), kind))
    file.write(content)
    file.write(struct.pack(">I", zlib.crc32(content, zlib.crc32(kind))))


def metadata_chunks(metadata: Metadata, own: PngImagePlugin.PngInfo | None) -> PngImagePlugin.PngInfo:
    """The chunks of the colour space, and then the caller's `own` or else the photo's text."""
    chunks = PngImagePlugin.PngInfo()
    if own is not None:
        chunks.chunks = list(own.chunks)  # Pillow writes only the first colour chunk of each type
    else:
        _add_text(chunks, metadata)
    if "gamma" in metadata:
        chunks.add(b"gAMA", struct.pack(">I", round(metadata["gamma"] * 100_000)))
    if "chromaticity" in metadata:
        chunks.add(b"cHRM", b"".join(struct.pack(">I", round(x * 100_000)) for x in metadata["chromaticity"]))
    if "srgb" in metadata:
        chunks.add(b"sRGB", bytes([metadata["srgb"]]))
    if "cicp" in metadata:
        chunks.add(b"cICP", bytes([*metadata["cicp"], 0, 1]))  # RGB at full range
    return chunks


def _add_text(chunks: PngImagePlugin.PngInfo, metadata: Metadata) -> None:
    for key, value in metadata.items():
        if key != "xmp" and (isinstance(value, str) or (key == "comment" and value)):
            chunks.add_text(key, value)
    if metadata.get("xmp"):
        chunks.add_itxt("XML:com.adobe.xmp", metadata["xmp"])
    if iptc := iptc_of(metadata):  # in ImageMagick's form, which ExifTool reads too
        resource = as_photoshop_resource(iptc)
        lines = resource.hex("\n", -36)
        chunks.add_text("Raw profile type iptc", f"\nIPTC profile\n{len(resource):8}\n{lines}\n")
