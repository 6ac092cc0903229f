"""The EXIF tags that a result keeps, byte for byte. The orientation is not among them, since the pixels are upright."""

from collections.abc import Container

from PIL.ExifTags import IFD, Base

from ..formats.tags import LONG, SHORT, Directory, Field, Tags, nested
from .text import is_plain

MAIN_NAMES = """DocumentName ImageDescription Make Model PageName Software DateTime Artist Copyright HostComputer
    XResolution YResolution ResolutionUnit WhitePoint PrimaryChromaticities YCbCrPositioning Rating RatingPercent
    XPTitle XPComment XPAuthor XPKeywords XPSubject"""
# The standard's tags, by their first and last numbers. The gaps are the maker's note, which holds previews and the
# names of faces, the subject's position, and tables that describe the sensor.
CAMERA_RANGES = [
    *[(0x829A, 0x829D), (0x8822, 0x8827), (0x8830, 0x8835)],  # exposure and sensitivity
    *[(0x9000, 0x9012), (0x9101, 0x9102), (0x9201, 0x920A)],  # dates, time zones, light and focal length
    *[(0x9286, 0x9286), (0x9290, 0x9292), (0x9400, 0x9405)],  # comment, fractions of seconds, surroundings
    *[(0xA000, 0xA003), (0xA20B, 0xA20B), (0xA20E, 0xA210), (0xA215, 0xA217), (0xA300, 0xA301)],  # colour space, size
    *[(0xA401, 0xA40A), (0xA40C, 0xA40C), (0xA420, 0xA43C), (0xA460, 0xA461), (0xA500, 0xA500)],  # modes, lens, credits
]
KEPT: dict[int | None, Container[int]] = {
    None: {*(Base[name] for name in MAIN_NAMES.split()), IFD.Exif, IFD.GPSInfo},
    IFD.Exif: {*(tag for first, last in CAMERA_RANGES for tag in range(first, last + 1)), IFD.Interop},
    IFD.GPSInfo: range(0x20),
    IFD.Interop: (1, 2),  # they tell Adobe RGB from sRGB
}


def select_exif(tags: Tags, sideways: bool) -> bytes:
    """Empty if nothing is kept. `sideways` says that making the pixels upright swaps their axes."""
    main = _select(tags.main, None)
    if sideways and Base.XResolution in main and Base.YResolution in main:
        main[Base.XResolution], main[Base.YResolution] = main[Base.YResolution], main[Base.XResolution]
    return Tags(main, tags.order).to_exif() if main else b""


def with_size(exif: bytes, size: tuple[int, int]) -> bytes:
    """With its record of the (width, height) brought up to date."""
    tags = Tags.from_exif(exif)
    camera = nested(tags.main, IFD.Exif)
    for tag, length in zip((Base.ExifImageWidth, Base.ExifImageHeight), size, strict=True):
        if isinstance(old := camera.get(tag), Field):
            camera[tag] = Field.of(SHORT if old.kind == SHORT and length < 1 << 16 else LONG, length)
    return tags.to_exif()


def colour_tags(exif: bytes) -> bytes:
    """The tags by which a camera's JPEG, which has no profile, says that it is Adobe RGB. Empty for any other."""
    tags = Tags.from_exif(exif)
    camera = nested(tags.main, IFD.Exif)
    index = nested(camera, IFD.Interop).get(1)
    if not isinstance(index, Field) or not index.values.tobytes().startswith(b"R03"):
        return b""
    main = {tag: tags.main[tag] for tag in tags.main.keys() & {Base.WhitePoint, Base.PrimaryChromaticities}}
    main[IFD.Exif] = {tag: camera[tag] for tag in camera.keys() & {Base.ColorSpace, Base.Gamma, IFD.Interop}}
    return Tags(main, tags.order).to_exif()


def shorten_exif(exif: bytes, limit: int) -> bytes:
    """Without its longest values, as many as it takes to fit in `limit` bytes."""
    tags = Tags.from_exif(exif)
    fields = sorted(_fields(tags.main), key=lambda entry: entry[0])
    while len(exif := tags.to_exif()) > limit:
        _, directory, tag = fields.pop()
        del directory[tag]
    return exif


def _fields(directory: Directory) -> list[tuple[int, Directory, int]]:
    """Each value's length, and where it is."""
    found = []
    for tag, entry in directory.items():
        found += _fields(entry) if isinstance(entry, dict) else [(entry.values.nbytes, directory, tag)]
    return found


def _select(directory: Directory, parent: int | None) -> Directory:
    kept: Directory = {}
    for tag, entry in directory.items():
        if tag not in KEPT[parent]:
            continue
        if isinstance(entry, dict):
            kept |= {tag: below} if (below := _select(entry, tag)) else {}
        elif entry.values.itemsize > 1 or is_plain(entry.values.tobytes()):
            kept[tag] = entry
    return kept
