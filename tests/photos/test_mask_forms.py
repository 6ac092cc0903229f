from io import BytesIO
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter
from PIL.ExifTags import Base
from scipy import ndimage

from nuwa_lip_diffusers.photos import read_mask, read_masks, read_photo

EXAMPLE = Path(__file__).parents[2] / "examples" / "photo.jpg"


@pytest.fixture
def photo(rgb):
    return read_photo(rgb)


def paint(hole, colour, backdrop=0):
    return Image.fromarray(np.where(hole[..., None], colour, backdrop).astype(np.uint8).squeeze())


def as_jpeg(image, quality):
    file = BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file)


FORMS = {
    "bool": lambda hole: hole,
    "0/1": lambda hole: hole.astype(np.uint8),
    "int64": lambda hole: hole.astype(np.int64),
    "float": lambda hole: hole * 1.0,
    "float to 255": lambda hole: hole * 255.0,
    "signed": lambda hole: hole * 2.0 - 1,
    "tensor": lambda hole: torch.tensor(hole)[None, None].bfloat16(),
    "rgb tensor": lambda hole: torch.tensor(hole).expand(3, -1, -1).float(),
    "1-bit": Image.fromarray,
    "16-bit": lambda hole: Image.fromarray(hole * np.uint16(65535)),
    "16-bit 0/1": lambda hole: Image.fromarray(hole.astype(np.uint16)),
    "white": lambda hole: paint(hole, 255),
    "grey": lambda hole: paint(hole, 90),
    "red": lambda hole: paint(hole, (255, 0, 0)),
    "dark blue": lambda hole: paint(hole, (0, 0, 60)),
    "on dark grey": lambda hole: paint(hole, 255, 40),
    "palette": lambda hole: paint(hole, (128, 0, 0)).quantize(2),
    "cmyk": lambda hole: paint(hole, 255).convert("CMYK"),
    "opaque rgba": lambda hole: paint(hole, 255).convert("RGBA"),
    "white strokes": lambda hole: paint(hole, (255, 255, 255, 255)),
    "black strokes": lambda hole: paint(hole, (0, 0, 0, 255), (255, 255, 255, 0)),
    "faint strokes": lambda hole: paint(hole, (255, 0, 0, 70)),
    "grey strokes": lambda hole: paint(hole, (0, 255)),
    "strokes over a hidden photo": lambda hole: np.dstack([np.random.default_rng(0).random((48, 64, 3)), hole]),
    "backdrop with a gap": lambda hole: np.dstack([hole, hole, hole, np.tile(np.arange(64) < 60, (48, 1))]),
    "jpeg": lambda hole: as_jpeg(paint(hole, 255), 50),
    "green jpeg": lambda hole: as_jpeg(paint(hole, (0, 255, 0)), 90),
    "larger": lambda hole: hole.repeat(3, axis=0).repeat(3, axis=1),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_hole(photo, hole, form):
    [(_, found)] = read_masks(FORMS[form](hole), [photo])
    assert found.dtype == bool and np.array_equal(found, hole)


def test_a_sixteen_bit_colour_file_of_zeros_and_ones(tmp_path, photo, hole):
    (tmp_path / "mask.png").write_bytes(imagecodecs.png_encode(np.dstack([hole] * 3).astype(np.uint16)))
    assert np.array_equal(read_mask(tmp_path / "mask.png", photo), hole)


@pytest.mark.parametrize("radius", [1, 4, 12])
def test_soft_edges_count_from_half_the_peak(photo, hole, radius):
    soft = np.asarray(paint(hole, 255).filter(ImageFilter.GaussianBlur(radius)))
    expected = soft >= soft.max() / 2
    assert np.array_equal(read_mask(soft, photo), expected)
    assert np.array_equal(read_mask(np.dstack([soft * 0, soft]), photo), expected)


@pytest.mark.parametrize("mode", ["1", "L", "RGB", "RGBA"])
def test_empty_and_full_masks(photo, mode):
    assert not read_mask(Image.new(mode, photo.size), photo).any()
    assert read_mask(Image.new(mode, photo.size, "white"), photo).all()


@pytest.mark.parametrize("size", [(32, 24), (100, 75), (641, 480), (4000, 3000)])
def test_one_pixel_survives_any_scaling(photo, size):
    for x, y in np.random.default_rng(0).integers(0, size, (4, 2)):
        mask = np.zeros(size[::-1], np.uint8)
        mask[y, x] = 255
        found = read_mask(mask, photo)
        assert found[int((y + 0.5) * 48 / size[1]), int((x + 0.5) * 64 / size[0])] and found.sum() <= 4


def test_a_mask_lines_up_with_the_photo_as_shown(picture, hole):
    exif = Image.Exif()
    exif[Base.Orientation] = 6
    picture.info["exif"] = exif.tobytes()
    photo, shown, stored = read_photo(picture), np.rot90(hole, -1), paint(hole, 255)
    assert np.array_equal(read_mask(shown, photo), shown)
    with pytest.raises(ValueError, match="upright"):
        read_mask(stored, photo)
    stored = paint(hole, 255)
    stored.info["exif"] = exif.tobytes()
    assert np.array_equal(read_mask(stored, photo), shown)


def test_ambiguous_masks_say_why(photo, rgb, hole):
    real = read_photo(EXAMPLE)
    smooth = np.linspace(40, 220, 64).astype(np.uint8)[None].repeat(48, axis=0)
    for mask, image, message in [
        (rgb, photo, "looks like a photo;"),
        (EXAMPLE, real, "looks like a photo;"),
        (real.to_pil().convert("L"), real, "looks like a photo;"),
        (smooth, read_photo(smooth), "looks like a photo;"),
        (rgb, read_photo(hole), "swapped"),
        (smooth, read_photo(hole), "swapped"),
        (np.dstack([rgb, ~hole * np.uint8(255)]), photo, "photo with transparent parts"),
        (paint(hole, (0, 0, 0, 0), (0, 0, 0, 255)), photo, "has a transparent part"),
        (paint(hole, (255, 0, 0), 255), photo, "no black"),
        (hole[:, :48], photo, "48 x 48 and the photo is 64 x 48"),
        (hole * np.nan, photo, "NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_mask(mask, image)


@pytest.mark.parametrize("grow", [0, 1, 2, 7, 20, 10**9])
def test_growing_adds_a_disc(photo, grow):
    specks = np.random.default_rng(grow).random((48, 64)) < 0.003
    assert np.array_equal(read_mask(specks, photo, grow), ndimage.distance_transform_edt(~specks) <= grow)


def test_masks_pair_up_with_photos(photo, hole):
    for masks, photos in [([hole, ~hole], [photo]), (torch.tensor(np.stack([hole, ~hole])).float(), [photo] * 2)]:
        assert np.array_equal([found for _, found in read_masks(masks, photos)], [hole, ~hole])
    assert len(read_masks(hole, [photo] * 3)) == 3
    with pytest.raises(ValueError, match="2 masks for 3 images"):
        read_masks([hole, hole], [photo] * 3)
    with pytest.raises(ValueError, match="mask_grow"):
        read_masks(hole, [photo], -1)
