"""TIFF. tifffile reads it, since Pillow misreads or refuses most deep layouts; `tags` writes it, to keep EXIF."""

import zlib
from io import BytesIO
from typing import IO, TYPE_CHECKING

import numpy as np
from PIL.ExifTags import Base

from ..metadata import Metadata, iptc_of
from ..pixels import MODES, to_depth, white
from .depth import straighten_alpha, widen
from .tags import BYTE, LONG, LONG8, SHORT, Field, Tags

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

WHITE_IS_ZERO, GREY, RGB, PALETTE, INKS, YCBCR = 0, 1, 2, 3, 5, 6  # photometric interpretations
SENSOR_DATA = (32803, 34892)
COLOUR_CHANNELS = {WHITE_IS_ZERO: 1, GREY: 1, RGB: 3, PALETTE: 1, INKS: 4, YCBCR: 3}
UNCOMPRESSED, FAX, OLD_JPEG, JPEG, DEFLATE = 1, (2, 3, 4), 6, 7, 8
PREMULTIPLIED_ALPHA, STRAIGHT_ALPHA = 1, 2  # an extra sample of kind 0 is no alpha, but a saved selection
DNG_VERSION = 50706
CLASSIC_LIMIT = 2**32 - 2**28  # bytes of pixels that 32-bit offsets can pass, with room for the tags


def find_picture(tiff: "TiffFile") -> "TiffPage":
    """The one page that is not a thumbnail."""
    pages = [page.aspage() for page in tiff.pages]
    pages += [below.aspage() for page in pages for below in page.pages or ()]
    if not pages:
        raise ValueError("it is cut off before its first picture")
    if any(page.photometric in SENSOR_DATA or DNG_VERSION in page.tags for page in pages):
        raise ValueError("it is a camera's raw file (DNG or the like); develop it to TIFF or JPEG first")
    pictures = [page for page in pages if not page.is_reduced] or pages[:1]
    if len(pictures) > 1 or pictures[0].imagedepth > 1:
        raise ValueError("it has several frames or pages; save the one to edit as a file of its own")
    ends = map(sum, zip(pictures[0].dataoffsets, pictures[0].databytecounts, strict=True))
    if pictures[0].compression != UNCOMPRESSED and max(ends) > tiff.filehandle.size:
        raise ValueError("its picture data is cut off")
    return pictures[0]


def needs_pillow(page: "TiffPage") -> bool:
    """Pillow has libtiff, which converts Lab and YCbCr and knows the codecs of old scanners."""
    unconverted = page.photometric == YCBCR and page.compression != JPEG
    needed = page.photometric not in COLOUR_CHANNELS or unconverted or page.compression == OLD_JPEG
    pillow_can_open = page.bitspersample <= 8 and not (page.parent.is_bigtiff and page.parent.byteorder == ">")
    if needed and not pillow_can_open:
        colours = getattr(page.photometric, "name", page.photometric)
        raise ValueError(f"{colours} colour is read only with 8 bits, and not from big-endian BigTIFF; save it as RGB")
    return needed or (page.compression in FAX and pillow_can_open)


def decode_page(page: "TiffPage") -> tuple[np.ndarray, str]:
    """(H, W, C) as stored, not yet upright, and the mode."""
    planes, _, height, width, samples = page.shaped
    pixels = page.asarray().reshape(planes, height, width, samples).transpose(1, 2, 0, 3).reshape(height, width, -1)
    count, extras = COLOUR_CHANNELS[page.photometric], list(page.extrasamples)
    if count == 1 and pixels.shape[2] > 2 + bool(any(extras)):
        raise ValueError(f"it has {pixels.shape[2]} bands and does not say which colours they are; save it as RGB")
    extras = extras or [STRAIGHT_ALPHA] * (pixels.shape[2] - count)
    alpha = [count + index for index, kind in enumerate(extras) if kind][:1]
    if pixels.shape[2] > count + len(alpha):
        pixels = pixels[..., [*range(count), *alpha]]

    if page.photometric == PALETTE:
        pixels = np.dstack([_palette(page)[pixels[..., 0].astype(np.uint16)], to_depth(pixels[..., 1:], np.uint8)])
    elif pixels.dtype.kind in "bu" and page.bitspersample <= 16:
        pixels = widen(pixels, page.bitspersample)
    if page.photometric == WHITE_IS_ZERO:
        pixels[..., 0] = white(pixels.dtype) - pixels[..., 0]
    if alpha and extras[alpha[0] - count] == PREMULTIPLIED_ALPHA:
        pixels = straighten_alpha(pixels)
    if page.photometric != INKS:
        return pixels, MODES[pixels.shape[2]]
    if alpha and pixels[..., 4].min() < white(pixels.dtype):
        raise ValueError("it is CMYK with transparency; flatten it, or convert it to RGB")
    return pixels[..., :4], "CMYK"


def _palette(page: "TiffPage") -> np.ndarray:
    """uint8 (colours, 3). The standard asks for 16 bits, and some writers give 8."""
    colours = np.asarray(page.colormap).T
    return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)


def write_tiff(file: IO[bytes], pixels: np.ndarray, mode: str, tags: Tags, compress: bool) -> None:
    """One strip, and then `tags` with the layout added."""
    height, width, channels = pixels.shape
    data = np.ascontiguousarray(pixels, tags.order + pixels.dtype.char).data.cast("B")
    strip = zlib.compress(data) if compress else data
    tags.big |= len(strip) > CLASSIC_LIMIT
    start, offset_kind = len(tags.header(0)), LONG8 if tags.big else LONG
    tags.main.pop(Base.Predictor, None)
    tags.main |= {
        Base.ImageWidth: Field.of(LONG, width),
        Base.ImageLength: Field.of(LONG, height),
        Base.SamplesPerPixel: Field.of(SHORT, channels),
        Base.BitsPerSample: Field.of(SHORT, [8 * pixels.itemsize] * channels),
        Base.SampleFormat: Field.of(SHORT, [3 if pixels.dtype.kind == "f" else 1] * channels),
        Base.PhotometricInterpretation: Field.of(SHORT, {"L": GREY, "RGB": RGB, "CMYK": INKS}[mode.removesuffix("A")]),
        Base.Compression: Field.of(SHORT, DEFLATE if compress else UNCOMPRESSED),
        Base.RowsPerStrip: Field.of(LONG, height),
        Base.StripOffsets: Field.of(offset_kind, start),
        Base.StripByteCounts: Field.of(offset_kind, len(strip)),
    }
    if mode.endswith("A"):
        tags.main[Base.ExtraSamples] = Field.of(SHORT, STRAIGHT_ALPHA)
    _write_with_tags(file, strip, tags)


def retag(file: IO[bytes], written: bytes, tags: Tags) -> None:
    """Write a TIFF again, with `tags` in place of its first directory."""
    _write_with_tags(file, memoryview(written)[len(tags.header(0)) :], tags)


def merge_tags(metadata: Metadata, written: bytes) -> Tags:
    """The tags of a TIFF that Pillow has `written`, and those that the photo's metadata adds to them."""
    theirs, ours = Tags.read(BytesIO(written)), Tags.from_exif(metadata.get("exif") or b"")
    ours.set_order(theirs.order)
    if xmp := metadata.get("xmp"):
        ours.main[Base.XMLPacket] = Field.of(BYTE, xmp.encode() if isinstance(xmp, str) else xmp)
    if iptc := iptc_of(metadata):  # by custom its bytes are declared as 32-bit numbers
        ours.main[Base.IPTCNAA] = Field(LONG, np.frombuffer(iptc + b"\0" * (-len(iptc) % 4), ours.order + "u4"))
    theirs.main = ours.main | theirs.main
    return theirs


def _write_with_tags(file: IO[bytes], body: bytes | memoryview, tags: Tags) -> None:
    padding = b"\0" * (len(body) % 2)
    end = len(tags.header(0)) + len(body) + len(padding)
    file.writelines([tags.header(end), body, padding, tags.pack(end, tags.main)])
