"""JPEG: pictures that share a file, and data that runs on past the picture's end."""

import re
from contextlib import suppress

from PIL import Image, JpegImagePlugin

END, START_OF_SCAN = 0xD9, 0xDA
FRAMES, PROGRESSIVE_FRAMES = (0xC0, 0xC1, 0xC2, 0xC3, 0xC9, 0xCA), (0xC2, 0xCA)
MARKER = re.compile(rb"\xff([^\x00\xd0-\xd7\xff])")  # not an escaped byte, a restart or padding
BETWEEN_SCANS = (0xC4, 0xCC, 0xDB, 0xDD, 0xFE, *range(0xE0, 0xF0), START_OF_SCAN)  # tables, metadata, the next scan
LOOKAHEAD = bytes(16)  # libjpeg reads a few bytes past those that it needs


def count_pictures(image: Image.Image) -> int:
    """Stereo pairs and multi-angle sets count. A phone's further frames are previews, gain maps and depth maps."""
    kinds = [entry["Attribute"]["MPType"] for entry in _multi_picture_entries(image)]
    return max(1, sum(kind.startswith("Multi-Frame") for kind in kinds))


def _multi_picture_entries(image: Image.Image) -> list[dict[str, dict[str, str]]]:
    """Reads `MpoImageFile.mpinfo`, which Pillow does not document."""
    return getattr(image, "mpinfo", {}).get(0xB002, [])


def without_trailer(data: bytes) -> bytes:
    """The picture alone, if something else stands in place of its end marker, as a video does in Samsung's panoramas.

    A picture that is cut off is refused, here or by the decoder. A sound file is returned as it is.
    """
    position, progressive, scans, unfinished = 2, False, 0, 0
    with suppress(IndexError, ValueError):
        while found := MARKER.search(data, position):
            marker, start = found[1][0], found.end()
            if marker == END:
                return data
            if scans and unfinished <= 0:
                # Without an end marker, libjpeg cannot make up missing rows. It needs one after several scans.
                return data[: found.start()] + (LOOKAHEAD if scans == 1 else bytes([0xFF, END]))
            if scans and marker not in BETWEEN_SCANS:
                break
            position = start + int.from_bytes(data[start : start + 2])
            if marker in FRAMES:
                progressive, unfinished = marker in PROGRESSIVE_FRAMES, 64 * data[start + 7]  # coefficients
            elif marker == START_OF_SCAN:
                first, last, bits = data[position - 3 : position] if progressive else (0, 63, 0)
                unfinished -= 0 if bits & 15 else data[start + 2] * (last - first + 1)
                scans += 1
        if scans == 1 and not unfinished:
            return data + LOOKAHEAD
    raise ValueError("its picture data is cut off or damaged")


def quality_settings(image: JpegImagePlugin.JpegImageFile) -> dict[str, object]:
    """Options for `save` that compress as the file was compressed."""
    return {
        "qtables": image.quantization,
        "subsampling": JpegImagePlugin.get_sampling(image),
        "progressive": bool(image.info.get("progressive")),
    }
