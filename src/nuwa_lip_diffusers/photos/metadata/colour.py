"""A colour space that PNG, HEIC or AVIF names by numbers, as an ICC profile for the formats that cannot."""

from io import BytesIO

import numpy as np
from PIL import Image

from .reading import Metadata

D65, LEVELS = (0.3127, 0.3290), np.linspace(0, 1, 1024)
# ITU-T H.273's primaries, in the order of PNG's cHRM chunk: x and y of white, red, green and blue.
PRIMARIES = {
    1: (*D65, 0.640, 0.330, 0.300, 0.600, 0.150, 0.060),  # BT.709 and sRGB
    5: (*D65, 0.640, 0.330, 0.290, 0.600, 0.150, 0.060),  # PAL
    6: (*D65, 0.630, 0.340, 0.310, 0.595, 0.155, 0.070),  # NTSC
    9: (*D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046),  # BT.2020
    11: (0.314, 0.351, 0.680, 0.320, 0.265, 0.690, 0.150, 0.060),  # DCI-P3
    12: (*D65, 0.680, 0.320, 0.265, 0.690, 0.150, 0.060),  # Display P3
}
SRGB_CURVE = np.where(LEVELS <= 0.04045, LEVELS / 12.92, ((LEVELS + 0.055) / 1.055) ** 2.4)
VIDEO_CURVE = np.where(LEVELS < 0.081, LEVELS / 4.5, ((LEVELS + 0.099) / 1.099) ** (1 / 0.45))
# Its transfer curves, as the light of each level. PQ (16) and HLG (18) go beyond white, which a profile cannot.
CURVES = {4: LEVELS**2.2, 5: LEVELS**2.8, 8: LEVELS, 13: SRGB_CURVE} | dict.fromkeys((1, 6, 14, 15), VIDEO_CURVE)
NAMES_BY_NUMBER = ("PNG", "HEIF", "AVIF")


def check_colour_space(kind: str, metadata: Metadata) -> None:
    if kind in NAMES_BY_NUMBER or metadata.get("icc_profile") or "cicp" not in metadata:
        return
    if metadata["cicp"][0] not in PRIMARIES or metadata["cicp"][1] not in CURVES:
        raise ValueError(f"{kind} cannot hold the photo's HDR or video colour space; use .png, .heic or .avif")


def with_profile(kind: str, mode: str, metadata: Metadata) -> Metadata:
    """The metadata, with an ICC profile wherever the format has no other way to state the photo's colour space."""
    check_colour_space(kind, metadata)
    is_grey = mode in ("L", "LA", "I;16")
    stored_as_rgb = kind == "WEBP" or (kind == "AVIF" and mode == "LA")
    if profile := metadata.get("icc_profile"):
        if not (stored_as_rgb and profile[16:20] == b"GRAY"):
            return metadata
        primaries, curve = PRIMARIES[1], _grey_curve(profile)
    elif "cicp" in metadata and kind not in NAMES_BY_NUMBER:
        primaries, curve = PRIMARIES[metadata["cicp"][0]], CURVES[metadata["cicp"][1]]
    elif kind != "PNG" and not metadata.keys() & {"cicp", "srgb"} and not _is_like_srgb(metadata):
        primaries = metadata.get("chromaticity", PRIMARIES[1])
        curve = LEVELS ** (1 / metadata["gamma"]) if metadata.get("gamma") else SRGB_CURVE
    else:
        return metadata
    return metadata | {"icc_profile": _make_profile(primaries, curve, is_grey and not stored_as_rgb)}


def _is_like_srgb(metadata: Metadata) -> bool:
    """Most PNG writers state a gamma of 1 / 2.2 and sRGB's primaries when they mean sRGB."""
    primaries = metadata.get("chromaticity", PRIMARIES[1])
    usual_primaries = len(primaries) != 8 or np.allclose(primaries, PRIMARIES[1], atol=0.002)
    return usual_primaries and abs((metadata.get("gamma") or 1 / 2.2) - 1 / 2.2) < 0.01


def _grey_curve(profile: bytes) -> np.ndarray:
    from PIL import ImageCms

    ramp = Image.fromarray(np.arange(256, dtype=np.uint8)[None])
    try:
        shown = ImageCms.profileToProfile(ramp, BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB")
    except ImageCms.PyCMSError:  # a viewer, too, takes a damaged profile for sRGB
        return SRGB_CURVE
    return np.interp(np.asarray(shown)[0, :, 1] / 255, LEVELS, SRGB_CURVE)


def _make_profile(primaries: tuple[float, ...], curve: np.ndarray, is_grey: bool) -> bytes | None:
    """None for primaries that are damaged."""
    import imagecodecs

    try:
        return imagecodecs.cms_profile(
            "gray" if is_grey else "rgb",
            whitepoint=(*primaries[:2], 1),
            primaries=None if is_grey else primaries[2:],
            transferfunction=np.rint(curve * 65535).astype(np.uint16),
        )
    except (imagecodecs.CmsError, ValueError):
        return None
