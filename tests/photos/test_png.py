"""The package's own PNG writer, against Pillow's reader and writer, and libpng's reader."""

from io import BytesIO

import imagecodecs
import numpy as np
import pytest
from PIL import Image, PngImagePlugin
from skimage import data

from nuwa_lip_diffusers.photos import Photo


def saved(image, **options):
    file = BytesIO()
    image.save(file, "PNG", **options)
    return file.getvalue()


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_noise_of_any_shape_comes_back(tmp_path, mode, dtype):
    rng = np.random.default_rng(0)
    for shape in [(1, 1), (5000, 1), (1, 5000), (600, 600), *rng.integers(1, 9, (5, 2))]:
        pixels = rng.integers(0, np.iinfo(dtype).max, (*shape, len(mode)), dtype, endpoint=True)
        Photo(pixels, mode).save(tmp_path / "photo.png")
        for content in (tmp_path / "photo.png").read_bytes(), saved(Photo(pixels, mode).to_pil()):
            Image.open(BytesIO(content)).verify()  # every chunk's checksum
            read = np.asarray(Image.open(BytesIO(content))) if dtype == np.uint8 else imagecodecs.png_decode(content)
            assert np.array_equal(np.atleast_3d(read), pixels)


@pytest.mark.parametrize("name", ["astronaut", "chelsea", "coffee", "rocket"])
def test_a_photo_is_at_most_15_percent_larger_than_pillows(name):
    pixels = getattr(data, name)()
    assert len(saved(Photo(pixels, "RGB").to_pil())) <= 1.15 * len(saved(Image.fromarray(pixels)))


def test_pillows_options_still_count(rgb):
    image, notes = Photo(rgb, "RGB").to_pil(), PngImagePlugin.PngInfo()
    for options in {"compress_level": 0}, {"optimize": True}:
        assert saved(image, **options) == saved(Image.fromarray(rgb), **options)
    notes.add(b"prIv", b"late", after_idat=True)
    read = Image.open(BytesIO(saved(image, transparency=(1, 2, 3), pnginfo=notes)))
    read.load()
    assert read.info["transparency"] == (1, 2, 3) and read.private_chunks == [(b"prIv", b"late", True)]


def test_a_strip_that_libpng_would_refuse(tmp_path):
    with pytest.raises(ValueError, match=r"at most 1000000 pixels a side; use \.tif"):
        Photo(np.zeros((1, 1_000_001, 1), np.uint8), "L").save(tmp_path / "strip.png")
