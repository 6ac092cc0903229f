"""Files are written and checked with other readers and writers than the package's own, where there are any."""

import struct
import subprocess
import sys
import zlib
from io import BytesIO

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
import torch
from PIL import Image, ImageCms, ImageOps, JpegImagePlugin, PngImagePlugin
from PIL.ExifTags import IFD, Base

from nuwa_lip_diffusers.photos import Photo, read_photo, read_photos

pillow_heif.register_heif_opener()
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
XMP = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF><rdf:Description GImage:Data="SECRET" xmp:Rating="4">'
    b"<xmp:Thumbnails><xmpGImg:image>SECRET</xmpGImg:image></xmp:Thumbnails></rdf:Description></rdf:RDF></x:xmpmeta>"
)
IPTC = b"\x1c\x02\x78\x00\x07harbour"


def camera_exif(orientation=1):
    exif = Image.Exif()
    exif.update({Base.Orientation: orientation, Base.Make: "Acme"})
    exif[IFD.Exif] = {Base.DateTimeOriginal: "2020:01:02 03:04:05", Base.ExifImageWidth: 64, Base.ExifImageHeight: 48}
    exif[IFD.GPSInfo] = {1: "N"}
    return exif


def deep(channels):
    return np.random.default_rng(1).integers(0, 65536, (48, 64, channels), np.uint16)


@pytest.mark.parametrize(
    "form",
    [
        Image.fromarray,
        lambda rgb: rgb,
        lambda rgb: rgb / 255,
        lambda rgb: rgb / 127.5 - 1,
        lambda rgb: (rgb / 255).astype(np.float16),
        lambda rgb: rgb.astype(np.float32),
        lambda rgb: rgb.astype(np.int64),
        lambda rgb: (rgb.astype(np.uint16) * 257).astype(">u2"),
        lambda rgb: rgb.transpose(2, 0, 1),
        lambda rgb: torch.tensor(rgb),
        lambda rgb: torch.tensor(rgb / 255, requires_grad=True).permute(2, 0, 1)[None],
    ],
)
def test_every_form_gives_the_same_colours(rgb, form):
    assert np.array_equal(read_photo(form(rgb)).to_rgb(), rgb)


def test_a_batch_shares_one_range(rgb):
    batch = np.stack([rgb, rgb // 2 + 128])
    for form in (list(batch), batch, torch.tensor(batch / 127.5 - 1).permute(0, 3, 1, 2)):
        assert np.array_equal([photo.to_rgb() for photo in read_photos(form)], batch)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.full((8, 8, 3), np.nan), "NaN"),
        (np.full((8, 8, 3), 2.5), "run from 2.5"),
        (np.zeros((8, 8, 7)), "shape"),
        (np.zeros((0, 8, 3)), "limit"),
        ([], "empty"),
        ("photo.png", "Path"),
    ],
)
def test_unusable_values_say_why(source, message):
    with pytest.raises((ValueError, TypeError), match=message):
        read_photos(source)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [(mode, suffix) for mode in ("L", "LA", "RGB", "RGBA") for suffix in ("png", "tif")]
    + [("CMYK", "tif"), ("RGB", "webp"), ("RGBA", "webp")],
)
def test_lossless_files_keep_mode_and_pixels(tmp_path, picture, hole, mode, suffix):
    image = picture.convert(mode)
    if mode.endswith("A"):
        image.putalpha(Image.fromarray(hole * np.uint8(200)))
    image.save(tmp_path / f"in.{suffix}", lossless=True, exact=True)
    read_photo(tmp_path / f"in.{suffix}").save(tmp_path / f"out.{suffix}")
    with Image.open(tmp_path / f"out.{suffix}") as saved:
        assert (saved.mode, saved.tobytes()) == (mode, image.tobytes())


def test_a_palette_widens_and_keeps_its_transparency(tmp_path, picture):
    picture.quantize(16).save(tmp_path / "in.png", transparency=3)
    with Image.open(tmp_path / "in.png") as image:
        assert np.array_equal(read_photo(tmp_path / "in.png").pixels, image.convert("RGBA"))


@pytest.mark.parametrize(("channels", "suffix"), [(c, "png") for c in (1, 2, 3, 4)] + [(c, "tif") for c in (1, 3, 4)])
def test_sixteen_bits_survive(tmp_path, channels, suffix):
    pixels, source, result = deep(channels), tmp_path / f"in.{suffix}", tmp_path / f"out.{suffix}"
    if suffix == "png":
        source.write_bytes(imagecodecs.png_encode(pixels))
    else:
        tifffile.imwrite(source, pixels.squeeze(), byteorder=">", compression="lzw")
    read_photo(source).save(result)
    saved = imagecodecs.png_decode(result.read_bytes()) if suffix == "png" else tifffile.imread(result)
    assert np.array_equal(saved, pixels.squeeze())


def test_sixteen_bits_survive_a_pil_image_until_it_is_changed(tmp_path):
    image = read_photo(deep(3)).to_pil()
    image.save(tmp_path / "out.png")
    assert np.array_equal(imagecodecs.png_decode((tmp_path / "out.png").read_bytes()), deep(3))
    assert np.array_equal(read_photo(image).pixels, deep(3))
    image.paste("red", (0, 0, 4, 4))
    image.save(tmp_path / "out.png")
    assert np.array_equal(read_photo(tmp_path / "out.png").pixels, image)


def test_a_colour_space_named_by_number_is_kept(tmp_path, picture):
    picture.save(tmp_path / "in.heic", color_primaries=9, transfer_characteristics=16)
    read_photo(tmp_path / "in.heic").save(tmp_path / "out.png")
    assert b"cICP\x09\x10\x00\x01" in (tmp_path / "out.png").read_bytes()
    read_photo(tmp_path / "out.png").save(tmp_path / "out.heic")
    saved = pillow_heif.open_heif(tmp_path / "out.heic").info["nclx_profile"]
    assert (saved["color_primaries"], saved["transfer_characteristics"]) == (9, 16)


def test_deep_tiff_layouts(tmp_path):
    path = tmp_path / "in.tif"
    tifffile.imwrite(path, deep(3).transpose(2, 0, 1), photometric="rgb", planarconfig="separate")
    assert np.array_equal(read_photo(path).pixels, deep(3))
    tifffile.imwrite(path, deep(4), photometric="separated", tile=(16, 16))
    assert read_photo(path).mode == "CMYK" and np.array_equal(read_photo(path).pixels, deep(4))
    tifffile.imwrite(path, deep(3), extratags=[(Base.Orientation, "H", 1, 6)])
    assert np.array_equal(read_photo(path).pixels, np.rot90(deep(3), -1))


@pytest.mark.parametrize("suffix", ["heic", "avif"])
def test_ten_bit_phone_formats_keep_their_levels(tmp_path, suffix):
    ramp = np.arange(1024, dtype=np.uint16).reshape(32, 32, 1).repeat(3, axis=2)
    path = tmp_path / f"in.{suffix}"
    if suffix == "avif":
        path.write_bytes(imagecodecs.avif_encode(ramp, level=100, bitspersample=10))
    else:
        pillow_heif.from_bytes("RGB;16", (32, 32), (ramp << 6).tobytes()).save(path, quality=-1)
    photo = read_photo(path)
    assert np.abs(photo.to_array() * 1023 - ramp).max() < 1.1
    photo.save(tmp_path / "out.heic")
    assert pillow_heif.open_heif(tmp_path / "out.heic").info["bit_depth"] == 10


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once(tmp_path, picture, orientation, suffix):
    path = tmp_path / f"in.{suffix}"
    picture.save(path, exif=camera_exif(orientation).tobytes())
    upright = np.asarray(ImageOps.exif_transpose(Image.open(BytesIO(path.read_bytes()))))
    assert upright.shape[:2] == ((64, 48) if orientation > 4 else (48, 64))
    photo = read_photo(path)
    photo.save(tmp_path / "out.png")
    with Image.open(path) as opened:
        for source in (photo, opened, opened, photo.to_pil(), tmp_path / "out.png"):
            assert np.array_equal(read_photo(source).pixels, upright)


@pytest.mark.parametrize("suffix", ["heic", "avif"])
def test_phone_formats_come_upright(tmp_path, picture, rgb, suffix):
    picture.save(tmp_path / f"in.{suffix}", exif=camera_exif(6).tobytes(), quality=100, subsampling="4:4:4")
    assert np.abs(read_photo(tmp_path / f"in.{suffix}").to_array() * 255 - np.rot90(rgb, -1)).mean() < 3


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif", "heic"])
@pytest.mark.parametrize("how", ["photo", "pil", "deep"])
def test_metadata_reaches_the_file(tmp_path, picture, suffix, how):
    picture.save(tmp_path / "in.jpg", exif=camera_exif(6), icc_profile=PROFILE, dpi=(300, 150), xmp=XMP)
    photo, result = read_photo(tmp_path / "in.jpg"), tmp_path / f"out.{suffix}"
    if how == "deep" and suffix != "webp":
        photo = Photo(photo.pixels * np.uint16(257), "RGB", photo.metadata)
    (read_photo(photo.to_pil()).to_pil() if how == "pil" else photo).save(result)
    with Image.open(result) as saved:
        exif = saved.getexif()
        assert (saved.size, exif[Base.Make], exif.get(Base.Orientation, 1)) == ((48, 64), "Acme", 1)
        assert exif.get_ifd(IFD.Exif)[Base.DateTimeOriginal] == "2020:01:02 03:04:05"
        assert exif.get_ifd(IFD.Exif)[Base.ExifImageWidth] == 48
        assert exif.get_ifd(IFD.GPSInfo)[1] == "N"
        assert saved.info["icc_profile"] == PROFILE
        assert b'xmp:Rating="4"' in saved.info["xmp"] and b"SECRET" not in saved.info["xmp"]
        if suffix in ("jpg", "png", "tif"):
            assert tuple(map(float, saved.info["dpi"])) == pytest.approx((150, 300), abs=0.1)
    assert read_photo(result).metadata["icc_profile"] == PROFILE


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_no_preview_reaches_the_file(tmp_path, picture, suffix):
    preview = b"\xff\xd8\xff SECRET"
    exif = camera_exif()
    exif[IFD.Exif] = {Base.MakerNote: preview, Base.LensModel: "50 mm"}
    data = bytearray(exif.tobytes()[6:])
    link = 10 + 12 * struct.unpack(">H", data[8:10])[0]  # from the first directory to the thumbnail's
    data[link : link + 4] = struct.pack(">I", len(data))
    data += struct.pack(">HHHIIHHIII", 2, 513, 4, 1, len(data) + 30, 514, 4, 1, len(preview), 0) + preview
    resources = b"Photoshop 3.0\0" + b"".join(
        b"8BIM" + struct.pack(">HHI", code, 0, len(body)) + body for code, body in [(0x40C, preview), (0x404, IPTC)]
    )
    segment = b"\xff\xed" + struct.pack(">H", len(resources) + 2) + resources
    picture.save(tmp_path / "in.jpg", exif=b"Exif\0\0" + data, xmp=XMP, extra=segment)
    assert (tmp_path / "in.jpg").read_bytes().count(b"SECRET") == 5

    read_photo(tmp_path / "in.jpg").save(tmp_path / f"out.{suffix}")
    read_photo(tmp_path / f"out.{suffix}").save(tmp_path / f"again.{suffix}")
    for name in ("out", "again"):
        written = (tmp_path / f"{name}.{suffix}").read_bytes()
        assert b"SECRET" not in written and b"50 mm" in written
        assert IPTC in written or suffix in ("png", "webp")


def test_a_pil_result_takes_pillows_own_options(tmp_path, picture):
    picture.info["exif"] = camera_exif().tobytes()
    read_photo(picture).to_pil().save(tmp_path / "out.tif", compression="tiff_lzw")
    with Image.open(tmp_path / "out.tif") as saved:
        assert (saved.info["compression"], saved.getexif()[Base.Make]) == ("tiff_lzw", "Acme")


def test_png_text_and_gamma_are_kept(tmp_path, picture):
    chunks = PngImagePlugin.PngInfo()
    chunks.add_text("Title", "港の朝")
    chunks.add_text("dpi", "high")
    chunks.add(b"gAMA", struct.pack(">I", 55555))
    picture.save(tmp_path / "in.png", pnginfo=chunks)
    read_photo(tmp_path / "in.png").save(tmp_path / "out.png")
    with Image.open(tmp_path / "out.png") as saved:
        assert saved.info == {"Title": "港の朝", "gamma": 0.55555}


def test_damaged_exif_does_not_lose_the_photo(tmp_path, picture, rgb):
    picture.save(tmp_path / "in.png", exif=b"Exif\0\0not a directory")
    read_photo(tmp_path / "in.png").save(tmp_path / "out.png")
    assert np.array_equal(read_photo(tmp_path / "out.png").pixels, rgb)


@pytest.mark.parametrize(
    ("mode", "quality", "subsampling"), [("RGB", 60, 2), ("RGB", 98, 0), ("L", 80, -1), ("CMYK", 70, -1)]
)
def test_a_jpeg_keeps_its_quality(tmp_path, picture, mode, quality, subsampling):
    picture.convert(mode).save(tmp_path / "in.jpg", quality=quality, subsampling=subsampling)
    photo = read_photo(tmp_path / "in.jpg")
    photo.save(tmp_path / "out.jpg")
    photo.to_pil().save(tmp_path / "pil.jpg")
    photo.to_pil().save(tmp_path / "asked.jpg", quality=10)
    settings = []
    for name in ("in", "out", "pil", "asked"):
        with Image.open(tmp_path / f"{name}.jpg") as image:
            settings.append((image.mode, image.quantization, JpegImagePlugin.get_sampling(image)))
    assert settings[0] == settings[1] == settings[2] != settings[3]


@pytest.mark.parametrize(
    ("photo", "name", "message"),
    [
        (Photo(np.zeros((8, 8, 4), np.uint8), "CMYK"), "out.png", "CMYK"),
        (Photo(np.zeros((8, 8, 4), np.uint8), "RGBA"), "out.jpg", "transparency"),
        (Photo(deep(3), "RGB"), "out.webp", "16 bits"),
        (Photo(deep(3), "RGB"), "out.txt", "must end in"),
    ],
)
def test_a_format_that_would_harm_the_photo_is_refused(tmp_path, photo, name, message):
    with pytest.raises(ValueError, match=message):
        photo.save(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif", "heic"])
@pytest.mark.parametrize("kept", [0, 0.7])
def test_a_cut_off_file_is_named(tmp_path, picture, suffix, kept):
    path = tmp_path / f"cut.{suffix}"
    picture.save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(ValueError, match=f"cut.{suffix}"):
        read_photo(path)


def test_an_animation_is_refused(tmp_path, picture):
    picture.save(tmp_path / "in.webp", save_all=True, append_images=[ImageOps.flip(picture)])
    with pytest.raises(ValueError, match="several frames"):
        read_photo(tmp_path / "in.webp")


@pytest.mark.parametrize(("size", "message"), [((20000, 20000), "300,000,000"), ((16320, 12240), "truncated")])
def test_the_pixel_limit_comes_before_decoding_and_above_200_mp(tmp_path, size, message):
    path, pillow_limit = tmp_path / "huge.png", Image.MAX_IMAGE_PIXELS
    Image.new("L", (8, 8)).save(path)
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", *size) + data[24:29]
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:44])
    with pytest.raises(ValueError, match=message):
        read_photo(path)
    assert pillow_limit == Image.MAX_IMAGE_PIXELS


def test_resizing_matches_pillow(rgb):
    picture = Image.fromarray(rgb // 2 + 64)  # Pillow clips overshoot between its two passes
    resized = read_photo(picture).resized((40, 30)).pixels.astype(int)
    assert np.abs(resized - picture.resize((40, 30), Image.Resampling.LANCZOS)).max() <= 1


@pytest.mark.slow
def test_photos_need_no_torch():
    code = "import sys, nuwa_lip_diffusers.cli.folders, nuwa_lip_diffusers.photos; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
