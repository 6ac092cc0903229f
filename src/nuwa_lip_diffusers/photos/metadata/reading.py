"""From all that a file or a PIL image says about itself, to what its result inherits."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..formats.tags import Tags
from .exif import select_exif
from .iptc import RESOURCE, select_iptc
from .text import is_plain
from .xmp import select_xmp

Metadata = dict[Any, Any]  # as Pillow types `Image.info`

COLOUR_KEYS = ("icc_profile", "gamma", "chromaticity", "srgb", "cicp")
ENCODING_KEYS = ("jpeg_settings", "float_samples")  # how the photo was stored, so that its result is stored alike
# PNG's registered keywords, and the settings that Stable Diffusion's web interfaces record.
TEXT_KEYS = (
    *("title", "author", "description", "copyright", "creation time", "software", "disclaimer", "warning", "source"),
    *("comment", "parameters"),
)
SRGB_POINTS, UNSPECIFIED = (1, 13), 2  # code points: primaries and transfer curve
LARGEST_DPI = 65535  # JPEG's


def select_metadata(info: Mapping[Any, Any], tags: Tags | None, sideways: bool) -> Metadata:
    """`tags` are a TIFF's, in place of the EXIF in `info`. `sideways` says that turning upright swaps the axes."""
    # A PNG's text may take any name, and so must not pass for a value of that name.
    texts = {key: value for key, value in info.items() if isinstance(key, str) and isinstance(value, str)}
    values = {key: value for key, value in info.items() if key not in texts and value is not None}
    metadata: Metadata = {key: text for key, text in texts.items() if key.lower() in TEXT_KEYS and is_plain(text)}
    metadata |= {key: values[key] for key in (*COLOUR_KEYS, *ENCODING_KEYS) if key in values}
    if points := metadata.pop("cicp", None):
        points = tuple(usual if x == UNSPECIFIED else x for x, usual in zip(points, SRGB_POINTS, strict=True))
        metadata |= {} if points == SRGB_POINTS else {"cicp": points}
    if (dpi := values.get("dpi")) and all(1 < float(x) <= LARGEST_DPI for x in dpi):
        metadata["dpi"] = tuple(map(float, dpi[::-1] if sideways else dpi))

    exif = values.get("exif") or _raw_profile(texts, "exif") or _raw_profile(texts, "APP1")
    xmp = info.get("xmp") or texts.get("XML:com.adobe.xmp") or _raw_profile(texts, "xmp")
    iptc = select_iptc(iptc_of(values) or _raw_profile(texts, "iptc") or _raw_profile(texts, "8bim"))
    selected = {
        "exif": select_exif(tags or Tags.from_exif(exif if isinstance(exif, bytes) else exif.tobytes()), sideways),
        "xmp": select_xmp(xmp) if isinstance(xmp, str | bytes) else None,
        "photoshop": iptc and {RESOURCE: iptc},
        "comment": is_plain(comment := values.get("comment", b"")) and comment,
    }
    return metadata | {key: value for key, value in selected.items() if value}


def iptc_of(metadata: Metadata) -> bytes:
    return metadata.get("photoshop", {}).get(RESOURCE, b"")


def _raw_profile(texts: dict[str, str], name: str) -> bytes:
    """ImageMagick and GIMP store these as a PNG's text: three lines of header, and then hexadecimal."""
    with suppress(ValueError):
        return bytes.fromhex("".join(texts.get(f"Raw profile type {name}", "").split("\n")[3:]))
    return b""
