import struct
import subprocess
import sys
from io import BytesIO

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image

from nuwa_lip_diffusers.photos import read_photo

pillow_heif.register_heif_opener()
VIDEO = b"\0\0\0\x18ftypmp42" + b"\xff\x13" + np.random.default_rng(0).bytes(3000) + b"SEFT"
UNIT = np.random.default_rng(1).random((48, 64, 4))


def levels(bits, channels=1):
    values = np.rint(UNIT[..., :channels] * (2**bits - 1)).squeeze()
    return values.astype(np.uint8 if bits <= 8 else np.uint16)


LAYOUTS = {
    "white is zero": (65535 - levels(16), {"photometric": "miniswhite"}, 1),
    "grey with alpha": (levels(16, 2), {"photometric": "minisblack", "extrasamples": ["unassalpha"]}, 2),
    "float": (UNIT[..., :3].astype(np.float32), {"photometric": "rgb"}, 3),
    "half float": (UNIT.astype(np.float16), {"photometric": "rgb", "compression": "zlib"}, 4),
    "double": (UNIT[..., :3], {"photometric": "rgb"}, 3),
    "big-endian BigTIFF": (levels(16, 3), {"bigtiff": True, "byteorder": ">"}, 3),
    "a saved selection": (levels(16, 4), {"photometric": "rgb", "extrasamples": ["unspecified"]}, 3),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_tiff_layouts_are_read_and_written_back_exactly(tmp_path, layout):
    stored, options, channels = LAYOUTS[layout]
    tifffile.imwrite(tmp_path / "in.tif", stored, **options)
    photo = read_photo(tmp_path / "in.tif")
    assert np.abs(photo.to_array() - UNIT[..., :channels]).max() < 1e-3
    for result in (photo, photo.to_pil()):
        result.save(tmp_path / "out.tif")
        assert np.array_equal(tifffile.imread(tmp_path / "out.tif"), photo.pixels.squeeze())


def test_deep_grey_has_its_brightness_by_path_and_through_pillow(tmp_path):
    tifffile.imwrite(tmp_path / "negative.tif", 65535 - levels(16), photometric="miniswhite")
    first, second = levels(12).reshape(-1, 2).T
    packed = np.stack([first >> 4, first << 4 | second >> 8, second], axis=1).astype(np.uint8)
    tifffile.imwrite(tmp_path / "twelve.tif", packed.reshape(48, 96))
    with tifffile.TiffFile(tmp_path / "twelve.tif", mode="r+") as tiff:
        tiff.pages[0].tags["ImageWidth"].overwrite(64)
        tiff.pages[0].tags["BitsPerSample"].overwrite(12)
    for path in tmp_path.iterdir():
        with Image.open(path) as opened:
            for source in (path, opened, opened):
                assert np.abs(read_photo(source).to_array() - UNIT[..., :1]).max() < 1e-3


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("1", "group4"), ("1", None), ("P", "tiff_lzw"), ("RGB", "jpeg"), ("YCbCr", "jpeg"), ("CMYK", "packbits")],
)
def test_ordinary_tiffs_read_as_libtiff_reads_them(tmp_path, picture, mode, compression):
    picture.convert(mode).save(tmp_path / "in.tif", compression=compression)
    with Image.open(tmp_path / "in.tif") as expected:
        assert np.abs(read_photo(tmp_path / "in.tif").to_rgb() - np.asarray(expected.convert("RGB"), int)).max() <= 1


def test_a_thumbnail_is_never_taken_for_the_photo(tmp_path, rgb):
    for subifds in (None, 1):
        with tifffile.TiffWriter(tmp_path / "in.tif") as tiff:
            tiff.write(rgb[::4, ::4], subfiletype=1, subifds=subifds)
            tiff.write(rgb)
        assert np.array_equal(read_photo(tmp_path / "in.tif").pixels, rgb)


def two_pages(path, rgb):
    with tifffile.TiffWriter(path) as tiff:
        for page in (rgb, rgb[::-1]):
            tiff.write(page)
            tiff.write(page[::4, ::4], subfiletype=1)


def raw(path, rgb):
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(rgb, subfiletype=1, subifds=1, extratags=[(50706, "B", 4, (1, 4, 0, 0))])
        tiff.write(levels(16), photometric="cfa")


def three_heics(path, rgb):
    Image.fromarray(rgb).save(path, "HEIF", save_all=True, append_images=[Image.fromarray(rgb[::-1])] * 2)


def two_avifs(path, rgb):
    """An alpha plane that nothing refers to is a second picture."""
    path.write_bytes(imagecodecs.avif_encode(np.dstack([rgb, rgb[..., 0]])).replace(b"auxl", b"free"))


def phone_jpeg(path, rgb):
    Image.fromarray(rgb).save(path, "MPO", save_all=True, append_images=[Image.fromarray(rgb[::2, ::2])])


def stereo_pair(path, rgb):
    phone_jpeg(path, rgb)
    data = bytearray(path.read_bytes())
    entries = data.rindex(struct.pack("<I", 0x030000), 0, data.index(b"\xff\xdb"))
    data[entries : entries + 4] = data[entries + 16 : entries + 20] = struct.pack("<I", 0x020002)
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (two_pages, "several"),
        (three_heics, "several"),
        (two_avifs, "several"),
        (stereo_pair, "several"),
        (raw, "raw file"),
        (lambda path, rgb: path.touch(), "empty"),
        (lambda path, rgb: path.write_bytes(imagecodecs.jpeg8_encode(levels(12), bitspersample=12)), "12-bit"),
        (lambda path, rgb: tifffile.imwrite(path, UNIT[..., 0] * 2 - 1), "values run from -0.99"),
        (lambda path, rgb: tifffile.imwrite(path, levels(16, 3), photometric="cielab"), "CIELAB"),
        (lambda path, rgb: tifffile.imwrite(path, rgb, photometric="minisblack", planarconfig="contig"), "3 bands"),
    ],
)
def test_a_file_that_is_not_one_photo_is_refused_with_the_cause(tmp_path, rgb, write, cause):
    write(tmp_path / "in.img", rgb)
    with pytest.raises(ValueError, match=rf"in\.img.*{cause}"):
        read_photo(tmp_path / "in.img")


def test_pillows_undocumented_mpinfo_tells_a_phones_helper_frames_from_pictures(tmp_path, rgb):
    phone_jpeg(tmp_path / "in.jpg", rgb)
    with Image.open(tmp_path / "in.jpg") as image:
        assert [entry["Attribute"]["MPType"] for entry in image.mpinfo[0xB002]][1:] == ["Undefined"]
    assert read_photo(tmp_path / "in.jpg").size == (64, 48)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_video_in_place_of_a_jpegs_end_marker_is_ignored(tmp_path, picture, options):
    file, path = BytesIO(), tmp_path / "panorama.jpg"
    picture.save(file, "JPEG", **options)
    path.write_bytes(file.getvalue()[:-2] + VIDEO)
    assert np.array_equal(read_photo(path).pixels, Image.open(file))
    path.write_bytes(file.getvalue()[: file.getbuffer().nbytes * 2 // 3] + VIDEO)
    with pytest.raises(ValueError, match=r"truncated|cut off"):
        read_photo(path)


def test_a_cut_off_file_is_refused_even_if_pillow_was_told_to_take_it(tmp_path, picture, monkeypatch):
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)
    picture.save(tmp_path / "in.jpg")
    (tmp_path / "in.jpg").write_bytes((tmp_path / "in.jpg").read_bytes()[:1000])
    with pytest.raises(ValueError, match="truncated"):
        read_photo(tmp_path / "in.jpg")


def test_sixteen_bit_grey_keeps_its_transparent_level(tmp_path):
    grey = levels(16)
    Image.fromarray(grey).save(tmp_path / "in.png", transparency=int(grey[0, 0]))
    assert np.array_equal(read_photo(tmp_path / "in.png").pixels, np.dstack([grey, (grey != grey[0, 0]) * 65535]))


@pytest.mark.slow
def test_ordinary_files_need_no_rare_codec(tmp_path, picture):
    picture.save(tmp_path / "in.jpg")
    picture.save(tmp_path / "a.png")
    code = (
        "import sys, pathlib; from nuwa_lip_diffusers.photos import read_photo\n"
        "for old, new in [('in.jpg', 'b.webp'), ('a.png', 'b.webp'), ('b.webp', 'c.jpg')]:\n"
        "    read_photo(pathlib.Path(old)).save(new)\n"
        "print(sys.modules.keys() & {'imagecodecs', 'tifffile', 'pillow_heif'})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "set()\n"
