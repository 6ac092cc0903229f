"""What a result inherits from its photo: colour profile, resolution, EXIF, XMP, IPTC, text and JPEG settings.

Embedded previews are left behind, since they would still show what was removed. So is the orientation, since the pixels
are upright. Metadata is a dictionary in the form of Pillow's `Image.info`, so it survives a trip through a PIL image.
"""

import re
import struct
import warnings
from typing import Any

from PIL import Image, JpegImagePlugin
from PIL.ExifTags import IFD, Base

Metadata = dict[Any, Any]

IPTC_RESOURCE = 0x0404  # the one Photoshop resource that is kept; others hold thumbnails
COPIED = ("icc_profile", "comment", "gamma", "chromaticity", "srgb", "cicp", "jpeg_settings")
# A PNG's text may take any name. These are EXIF and XMP in other clothes, or names that mean something else here.
NOT_TEXT = re.compile(
    "(Raw profile|XML:|exif|xmp|Thumb|icc_profile).*|compression|transparency|dpi|photoshop"
    "|gamma|chromaticity|srgb|cicp|jpeg_settings"
)
# A TIFF's main directory also describes its pixel layout and may hold layers and previews, so tags are kept by name.
DESCRIPTIVE_TAGS = (
    *("DocumentName", "ImageDescription", "Make", "Model", "PageName", "Software", "DateTime", "Artist", "Copyright"),
    *("HostComputer", "XResolution", "YResolution", "ResolutionUnit", "WhitePoint", "PrimaryChromaticities"),
    *("Rating", "RatingPercent", "XPTitle", "XPComment", "XPAuthor", "XPKeywords", "XPSubject"),
)
SRGB, UNSPECIFIED = (1, 13), 2  # code points: primaries and transfer curve
JPEG_START = b"\xff\xd8\xff"
LARGEST_MAKER_NOTE = 4096  # bytes; longer ones have room for a preview in a private format
# Previews, the originals and depth maps of phone portraits, and pointers to gain maps and videos that are not copied.
STALE_XMP = rb"tiff:Orientation|\w+:Thumbnails|(?:xmpGImg|xapGImg|GImage|GDepth|hdrgm|G?Container|xmpNote):\w+"
STALE_XMP += rb"|G?Camera:(?:MotionPhoto|MicroVideo)\w*"
DAMAGED_EXIF = (SyntaxError, ValueError, TypeError, OSError, struct.error)


def read_orientation(image: Image.Image) -> int:
    """The EXIF orientation, 1 to 8. Like a viewer, it takes damaged EXIF for upright."""
    try:
        orientation = image.getexif().get(Base.Orientation, 1)
    except DAMAGED_EXIF:
        return 1
    return int(orientation) if orientation in range(1, 9) else 1


def read_metadata(image: Image.Image, sideways: bool) -> Metadata:
    """`sideways` says that making the pixels upright swaps their axes."""
    texts = {key: value for key, value in image.info.items() if isinstance(key, str) and isinstance(value, str)}
    info = {key: value for key, value in image.info.items() if key not in texts}
    metadata: Metadata = {key: text for key, text in texts.items() if not NOT_TEXT.fullmatch(key)}
    metadata |= {key: info[key] for key in COPIED if info.get(key) is not None}
    if (dpi := info.get("dpi")) and min(dpi) > 1:
        metadata["dpi"] = tuple(map(float, dpi[::-1] if sideways else dpi))
    if xmp := info.get("xmp") or texts.get("XML:com.adobe.xmp") or texts.get("xmp"):
        metadata["xmp"] = _clean_xmp(xmp.encode() if isinstance(xmp, str) else xmp)
    if iptc := _read_iptc(image, info):
        metadata["photoshop"] = {IPTC_RESOURCE: iptc}
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        metadata["jpeg_settings"] = {
            "qtables": image.quantization,
            "subsampling": JpegImagePlugin.get_sampling(image),
            "progressive": bool(info.get("progressive")),
        }
    try:
        if exif := _clean_exif(image.getexif(), sideways):
            metadata["exif"] = exif.tobytes()
    except DAMAGED_EXIF as error:
        warnings.warn(f"The photo's EXIF is damaged and will not reach the result ({error}).", stacklevel=2)
    return metadata


def read_code_points(head: bytes) -> Metadata:
    """The colour space that the first bytes of a PNG, HEIC or AVIF name by number (ITU-T H.273). Pillow skips it."""
    found = re.search(rb"\x04cICP(.)(.)|colrnclx\x00(.)\x00(.)", head, re.DOTALL)
    points = tuple(group[0] for group in found.groups() if group) if found else SRGB
    return {} if points == SRGB or UNSPECIFIED in points else {"cicp": points}


def with_size(metadata: Metadata, size: tuple[int, int]) -> Metadata:
    """The metadata with EXIF's record of the width and height brought up to date."""
    exif = load_exif(metadata)
    if IFD.Exif not in exif or Base.ExifImageWidth not in exif.get_ifd(IFD.Exif):
        return metadata
    exif.get_ifd(IFD.Exif).update({Base.ExifImageWidth: size[0], Base.ExifImageHeight: size[1]})
    return metadata | {"exif": exif.tobytes()}


def load_exif(metadata: Metadata) -> Image.Exif:
    exif = Image.Exif()
    exif.load(metadata.get("exif", b""))
    return exif


def _read_iptc(image: Image.Image, info: Metadata) -> bytes | None:
    if image.format == "TIFF":  # the raw bytes: writers disagree on this tag's type
        return image.tag.tagdata.get(Base.IPTCNAA)  # type: ignore[attr-defined]
    return info.get("photoshop", {}).get(IPTC_RESOURCE)


def _clean_exif(original: Image.Exif, sideways: bool) -> Image.Exif:
    exif = Image.Exif()
    exif.endian = original.endian  # user comments are stored in the file's byte order
    exif.update({Base[name]: original[Base[name]] for name in DESCRIPTIVE_TAGS if Base[name] in original})
    if sideways and Base.XResolution in exif and Base.YResolution in exif:
        exif[Base.XResolution], exif[Base.YResolution] = exif[Base.YResolution], exif[Base.XResolution]
    if camera := dict(original.get_ifd(IFD.Exif)):
        if IFD.Interop in camera:
            camera[IFD.Interop] = original.get_ifd(IFD.Interop)
        note = camera.get(Base.MakerNote, b"")
        if not isinstance(note, bytes) or len(note) > LARGEST_MAKER_NOTE or JPEG_START in note:
            del camera[Base.MakerNote]
        exif[IFD.Exif] = camera
    if place := original.get_ifd(IFD.GPSInfo):
        exif[IFD.GPSInfo] = place
    return exif


def _clean_xmp(xmp: bytes) -> bytes:
    xmp = re.sub(rb"<(%s)\b(?:[^<>]*/>|.*?(?:</\1\s*>|\Z))" % STALE_XMP, b"", xmp, flags=re.DOTALL)
    return re.sub(rb"""\s(?:%s)\s*=\s*(?:"[^"]*"|'[^']*')""" % STALE_XMP, b"", xmp)
