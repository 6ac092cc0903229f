"""HEIC and AVIF: more than 8 bits, and a colour space that is named by number."""

from io import BytesIO

import numpy as np

from ..metadata import Metadata
from ..pixels import to_depth
from .depth import straighten_alpha, widen


def decode_deep_heic(data: bytes, bits: int) -> np.ndarray:
    import pillow_heif

    heic = pillow_heif.open_heif(BytesIO(data), convert_hdr_to_8bit=False, hdr_to_16bit=False)
    pixels = widen(np.atleast_3d(np.asarray(heic)), bits)
    return straighten_alpha(pixels) if heic.premultiplied_alpha else pixels


def decode_deep_avif(data: bytes, bits: int) -> np.ndarray:
    import imagecodecs

    return widen(np.atleast_3d(imagecodecs.avif_decode(data)), bits)


def encode_heic(pixels: np.ndarray, mode: str, metadata: Metadata, options: Metadata) -> bytes:
    import pillow_heif

    if pixels.dtype != np.uint8:
        pixels, mode = to_depth(pixels, np.uint16), mode + ";16"
    heic = pillow_heif.from_bytes(mode, pixels.shape[1::-1], pixels.tobytes())
    heic.info.update({key: metadata[key] for key in ("icc_profile", "exif", "xmp") if metadata.get(key)})
    file = BytesIO()
    heic.save(file, **heic_colour_options(metadata) | options)
    return file.getvalue()


def heic_colour_options(metadata: Metadata) -> Metadata:
    return dict(zip(("color_primaries", "transfer_characteristics"), metadata.get("cicp", ()), strict=False))
