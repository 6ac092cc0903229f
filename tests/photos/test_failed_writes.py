import stat

import numpy as np
import pytest
from full_disk import nearly_full_disk
from PIL import Image, ImageFile

from nuwa_lip_diffusers.photos import Photo, read_photo

SUFFIXES = ["jpg", "png", "tif", "webp", "avif", "heic"]
ROUTES = {
    "photo": lambda rgb: Photo(rgb, "RGB"),
    "pil": lambda rgb: Photo(rgb, "RGB").to_pil(),
    "deep pil": lambda rgb: Photo(rgb * np.uint16(257), "RGB").to_pil(),
}


@pytest.mark.parametrize(
    ("route", "suffix"), [*((route, suffix) for route in ROUTES for suffix in SUFFIXES), ("pil", "bmp"), ("pil", "gif")]
)
def test_a_write_that_falls_short_leaves_the_old_file(tmp_path, rgb, route, suffix):
    result, path = ROUTES[route](rgb), tmp_path / f"out.{suffix}"
    result.save(path)
    length = path.stat().st_size
    path.write_bytes(b"the original")
    for room in (length // 2, length - 1):
        with pytest.raises(OSError, match="too large"), nearly_full_disk(room):
            result.save(path)
        assert path.read_bytes() == b"the original" and list(tmp_path.iterdir()) == [path]


def test_a_short_write_to_an_open_file_is_reported(tmp_path, rgb):
    with pytest.raises(OSError, match="too large"), nearly_full_disk(900), (tmp_path / "out.jpg").open("wb") as file:
        read_photo(rgb).to_pil().save(file)


def test_a_pil_result_that_cannot_be_encoded_leaves_the_old_file(tmp_path, picture):
    (tmp_path / "out.jpg").write_bytes(b"the original")
    with pytest.raises(OSError, match="RGBA"):
        read_photo(picture.convert("RGBA")).to_pil().save(str(tmp_path / "out.jpg"))
    assert (tmp_path / "out.jpg").read_bytes() == b"the original"


@pytest.mark.parametrize("route", ROUTES)
def test_a_private_file_stays_private(tmp_path, rgb, route):
    path = tmp_path / "out.png"
    path.touch(0o600)
    ROUTES[route](rgb).save(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_grainy_progressive_jpeg_can_be_saved(tmp_path, monkeypatch):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (300, 400, 3), np.uint8))
    with monkeypatch.context() as patch:
        patch.setattr(ImageFile, "MAXBLOCK", 1 << 22)
        noise.save(tmp_path / "in.jpg", quality=100, subsampling=0, progressive=True)
    read_photo(tmp_path / "in.jpg").save(tmp_path / "out.jpg")
    with Image.open(tmp_path / "out.jpg") as saved:
        assert saved.info["progressive"] and np.abs(np.asarray(saved, int) - noise).mean() < 2


def test_a_pil_result_still_takes_further_pages(tmp_path, picture):
    result, path = read_photo(picture).to_pil(), tmp_path / "out.tif"
    result.save(path, save_all=True, append_images=[picture.rotate(180)])
    with Image.open(path) as saved:
        saved.seek(1)
        assert saved.tobytes() == picture.rotate(180).tobytes()
    result.save(tmp_path / "out.pdf")
    result.save(tmp_path / "out.pdf", append=True)
    assert b"/Count 2" in (tmp_path / "out.pdf").read_bytes()


def test_pillows_private_image_state_can_be_adopted_by_a_subclass(picture):
    """Fails if an image's state is no longer all in `vars(image)`."""
    result = read_photo(picture).to_pil()
    assert (result.mode, result.size) == (picture.mode, picture.size)
    assert result.rotate(90).tobytes() == picture.rotate(90).tobytes()
