"""Files and PIL images to upright pixels, at their full depth."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageFile, JpegImagePlugin, PngImagePlugin, TiffImagePlugin
from PIL.ExifTags import Base

from .formats import boxes, heif, jpeg, png, tiff
from .formats.depth import widen
from .formats.opening import READABLE_FORMATS, identify, open_as
from .formats.pillow_limits import overridden
from .formats.tags import Tags, bytes_of, numbers_of
from .metadata import Metadata, iptc, select_metadata
from .pixels import MODES

MAX_PIXELS = 300_000_000
LONGEST_PNG_TEXT = 1 << 28  # bytes; Pillow's own limit of 1 MB refuses files that Photoshop writes
READABLE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".avif", ".heic", ".heif", ".hif", ".bmp", ".gif"}
)
NATIVE_MODES = ("L", "LA", "RGB", "RGBA", "CMYK", "I", "F", "I;16", "I;16B", "I;16L", "I;16N")
STRIP_PIXELS = 1 << 17  # copied at a time: stays in the cache, where a whole photo would be held three times over
DAMAGED = (
    OSError,
    ValueError,
    TypeError,
    LookupError,
    ArithmeticError,
    SyntaxError,
    RuntimeError,
    EOFError,
    struct.error,
)

Decoded = tuple[np.ndarray, str, Metadata]  # (H, W, C) of any number type, mode, metadata


def check_size(size: tuple[int, int]) -> None:
    """`size` is (width, height)."""
    if not 0 < size[0] * size[1] <= MAX_PIXELS:
        raise ValueError(f"an image of {size[0]} x {size[1]} is outside the limit of 1 to {MAX_PIXELS:,} pixels")


def decode_file(path: Path) -> Decoded:
    # Opened here, so that a missing file keeps its own error and Pillow maps no file that a result may replace.
    with (
        path.open("rb") as file,
        overridden(Image, MAX_IMAGE_PIXELS=None),  # it refuses the photos of 200 MP phones; `check_size` stands in
        overridden(ImageFile, LOAD_TRUNCATED_IMAGES=False),  # other libraries switch it on
        overridden(PngImagePlugin, MAX_TEXT_CHUNK=LONGEST_PNG_TEXT, MAX_TEXT_MEMORY=LONGEST_PNG_TEXT),
    ):
        head = file.read(64)
        if (kind := identify(head)) is None:
            cause = f"it is none of {', '.join(READABLE_FORMATS)}" if head else "it is empty"
            raise ValueError(f"{path} is not a readable image: {cause}")
        file.seek(0)
        try:
            return _decode_tiff(file) if kind == "TIFF" else _decode_bytes(file.read(), kind)
        except DAMAGED as error:
            raise ValueError(f"cannot read {path} as {kind}: {error}") from error


def decode_pil(image: Image.Image) -> Decoded:
    check_size(image.size)
    info: Metadata = {}
    tags = None
    with _source_file(image) as file:
        if file and image.format == "TIFF":
            tags = Tags.read(file)
            info = _tiff_info(tags)
        elif file and image.format in ("PNG", "AVIF", "HEIF"):
            file.seek(0)
            info = {"cicp": _hidden_info(file.read(), image.format).get("cicp")}
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return _decode_pil_tiff(image, info, tags)
    return _decode_loaded(image, info)


def _decode_bytes(data: bytes, kind: str) -> Decoded:
    if kind == "PNG":
        data = png.without_damaged_metadata(data)
    image = open_as(kind, BytesIO(data))
    check_size(image.size)
    if _count_pictures(image, data) > 1:
        raise ValueError("it has several frames or pictures; save the one to edit as a file of its own")
    if kind == "JPEG" and (picture := jpeg.without_trailer(data)) is not data:
        image = open_as(kind, BytesIO(picture))
    info = _hidden_info(data, kind)
    if (stored := _decode_deep(image, data)) is None:
        return _decode_loaded(image, info)
    image.load()  # a PNG's metadata may follow its pixels
    return _turn_upright(stored, MODES[stored.shape[2]], _orientation(image), image.info | info)


def _count_pictures(image: Image.Image, data: bytes) -> int:
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        return jpeg.count_pictures(image)
    frames = 1 + getattr(image, "is_animated", False)
    return max(frames, boxes.read_index(data).pictures) if image.format == "AVIF" else frames


def _decode_deep(image: Image.Image, data: bytes) -> np.ndarray | None:
    """(H, W, C) of the files that Pillow would cut to 8 bits; None for any other."""
    if image.format == "PNG" and data[png.DEPTH_AT] == 16:
        return png.decode_deep_png(data)
    if image.format == "HEIF" and image.info["bit_depth"] > 8:
        return heif.decode_deep_heic(data, image.info["bit_depth"])
    if image.format == "AVIF" and (bits := boxes.read_index(data).bits) > 8:
        return heif.decode_deep_avif(data, bits)
    return None


def _hidden_info(data: bytes, kind: str) -> Metadata:
    """What Pillow leaves out of `info`, or spoils: it rewrites the EXIF of an AVIF that is turned."""
    with suppress(*DAMAGED):
        if kind == "PNG":
            return {"cicp": png.read_code_points(data)}
        if kind in ("AVIF", "HEIF"):
            index = boxes.read_index(data)
            return {"cicp": index.code_points} | ({"exif": index.exif} if index.exif and kind == "AVIF" else {})
    return {}


def _decode_tiff(file: IO[bytes]) -> Decoded:
    import tifffile

    tags = Tags.read(file)
    file.seek(0)
    with tifffile.TiffFile(file) as opened:
        page = tiff.find_picture(opened)
        check_size((page.imagewidth, page.imagelength))
        if tiff.needs_pillow(page):
            file.seek(0)
            image = TiffImagePlugin.TiffImageFile(file)
            image.seek(page.index)
            return _decode_pil_tiff(image, _tiff_info(tags), tags)
        stored, mode = tiff.decode_page(page)
        orientation = _valid_orientation(page.tags.valueof(Base.Orientation))
        info = _tiff_info(tags) | {"icc_profile": page.iccprofile, "float_samples": stored.dtype.kind == "f" or None}
    return _turn_upright(stored, mode, orientation, info, tags)


def _decode_pil_tiff(image: TiffImagePlugin.TiffImageFile, info: Metadata, tags: Tags | None) -> Decoded:
    """Pillow leaves deep grey as it is stored: with 12 bits in 16, or with white at zero."""
    if tags is None:
        with suppress(*DAMAGED):
            tags = Tags.from_exif(image.getexif().tobytes())
    pixels, mode, metadata = _decode_loaded(image, info, tags)
    if image.mode.startswith("I;16"):
        pixels = widen(pixels, image.tag_v2[Base.BitsPerSample][0])
        if image.tag_v2.get(Base.PhotometricInterpretation) == tiff.WHITE_IS_ZERO:
            pixels = ~pixels
    return pixels, mode, metadata


def _tiff_info(tags: Tags) -> Metadata:
    per_inch = {2: 1, 3: 2.54}.get(int(next(iter(numbers_of(tags.main, Base.ResolutionUnit)), 2)), 0)
    resolution = numbers_of(tags.main, Base.XResolution) + numbers_of(tags.main, Base.YResolution)
    return {
        "dpi": tuple(x * per_inch for x in resolution) if len(resolution) == 2 else None,
        "xmp": bytes_of(tags.main, Base.XMLPacket),
        "photoshop": {iptc.RESOURCE: bytes_of(tags.main, Base.IPTCNAA) or bytes_of(tags.main, Base.ImageResources)},
    }


@contextmanager
def _source_file(image: Image.Image) -> Iterator[IO[bytes] | None]:
    """The file that `Image.open` read, if it is still to be had."""
    if not isinstance(image, ImageFile.ImageFile) or image.format not in ("TIFF", "PNG", "AVIF", "HEIF"):
        yield None
    elif image.fp and not getattr(image.fp, "closed", False):
        position = image.fp.tell()
        yield image.fp
        image.fp.seek(position)
    elif isinstance(image.filename, str) and Path(image.filename).is_file():
        with Path(image.filename).open("rb") as file:
            yield file
    else:
        yield None


def _decode_loaded(image: Image.Image, extra_info: Metadata, tags: Tags | None = None) -> Decoded:
    image.load()  # first, because loading a TIFF turns it upright and clears its orientation
    orientation, info = _orientation(image), image.info | extra_info
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        info["jpeg_settings"] = jpeg.quality_settings(image)
    if (named := info.get("nclx_profile")) and not info.get("cicp"):  # pillow-heif's, which also survives `convert`
        info["cicp"] = named["color_primaries"], named["transfer_characteristics"]
    if image.mode not in NATIVE_MODES or (image.mode in ("L", "RGB") and image.has_transparency_data):
        mode = "L" if image.mode in ("1", "L", "La") else "RGB"
        if image.mode == "LAB":
            info.pop("icc_profile", None)
        image = image.convert(mode + "A" * image.has_transparency_data)
    pixels = _copy_upright(image, orientation)
    mode = "CMYK" if image.mode == "CMYK" else MODES[pixels.shape[2]]
    return pixels, mode, select_metadata(info, tags, sideways=orientation > 4)


def _orientation(image: Image.Image) -> int:
    """The EXIF orientation, 1 to 8. Like a viewer, it takes damaged EXIF for upright."""
    with suppress(*DAMAGED):
        return _valid_orientation(image.getexif().get(Base.Orientation))
    return 1


def _valid_orientation(value: object) -> int:
    return next((orientation for orientation in range(2, 9) if value == orientation), 1)


def _stored_view(upright: np.ndarray, orientation: int) -> np.ndarray:
    """A view of upright pixels in the order of a file with this EXIF orientation."""
    view = upright.swapaxes(0, 1) if orientation > 4 else upright
    return view[:: -1 if orientation in (3, 4, 6, 7) else 1, :: -1 if orientation in (2, 3, 7, 8) else 1]


def _turn_upright(stored: np.ndarray, mode: str, orientation: int, info: Metadata, tags: Tags | None = None) -> Decoded:
    pixels = np.empty((stored.swapaxes(0, 1) if orientation > 4 else stored).shape, stored.dtype)
    _stored_view(pixels, orientation)[:] = stored
    return pixels, mode, select_metadata(info, tags, sideways=orientation > 4)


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
