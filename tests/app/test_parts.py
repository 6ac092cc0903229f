"""The page's parts, without a browser."""

from io import BytesIO

import numpy as np
import pytest
from app.driver import PROFILE
from PIL import Image
from tiny_stable_diffusion import tiny_stable_diffusion

from nuwa_lip_diffusers.app.marks import Marks, paint
from nuwa_lip_diffusers.app.models import Model
from nuwa_lip_diffusers.app.options import read_options
from nuwa_lip_diffusers.app.pictures import Picture
from nuwa_lip_diffusers.app.previews import preview_hole, preview_photo
from nuwa_lip_diffusers.photos import Photo
from nuwa_lip_diffusers.photos.geometry import Box


def noise(width, height, mode="RGB", dtype=np.uint8, seed=0):
    return Photo(np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, (height, width, len(mode)), dtype), mode)


def box(photo, rows, columns):
    hole = np.zeros(photo.pixels.shape[:2], bool)
    hole[slice(*rows), slice(*columns)] = True
    return hole


@pytest.fixture(params=["NÜWA-LIP", "Stable Diffusion"])
def model(request, tiny, letter_tokenizer):
    return Model("model", tiny if request.param == "NÜWA-LIP" else tiny_stable_diffusion(letter_tokenizer))


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "CMYK"])
def test_a_preview_keeps_colours_and_profile_but_no_exif(mode):
    exif = Image.Exif()
    exif[0x0110] = "A phone"
    colour = (200, 100, 50, 255)[: len(mode)]
    pixels = np.full((20, 2560, len(mode)), colour, np.uint16) * 257
    data, kind = preview_photo(Photo(pixels, mode, {"icc_profile": PROFILE, "exif": exif.tobytes()}), 2)
    image = Image.open(BytesIO(data), formats=[kind.removeprefix("image/")])
    assert (image.mode, image.size, image.info["icc_profile"], len(image.getexif())) == (mode, (1280, 10), PROFILE, 0)
    assert np.abs(np.atleast_3d(np.asarray(image, int)) - colour).max() <= 2


def test_options_as_people_type_them():
    typed = {"prompt": "", "seed": " 12 ", "guidance_scale": "7,5", "top_k": " ", "temperature": "0"}
    assert read_options(typed) == {"prompt": "", "seed": 12, "guidance_scale": 7.5, "temperature": 0, "mask_grow": 0}
    for name, text in [("seed", "-1"), ("seed", "1,000"), ("top_k", "0"), ("temperature", "nan"), ("strength", "1.5")]:
        with pytest.raises(ValueError, match="number from"):
            read_options({name: text})


@pytest.mark.slow
def test_any_model_fills_only_the_hole_and_repeats_a_seed(model):
    photo, shares = noise(301, 203, "RGBA", np.uint16), []
    hole, options = box(photo, (50, 70), (200, 225)), {"prompt": "a", "num_inference_steps": 2, "top_k": 5}
    (first, second), warnings = model.fill(photo, hole, [1, 2], options, shares.append)
    (alone,), _ = model.fill(photo, hole, [2], options, lambda share: None)
    assert np.array_equal((first.pixels != photo.pixels).any(axis=2), hole)
    assert np.abs(alone.pixels.astype(int) - second.pixels).max() <= 16 < np.ptp(first.pixels - second.pixels)
    assert (shares, shares[-1], warnings) == (sorted(shares), 1, [])
    assert model.fill(photo, hole, [1], options | {"prompt": "long " * 99}, lambda share: None)[1]


@pytest.mark.parametrize("seed", range(30))
def test_the_brush_covers_the_pixels_within_its_radius(seed):
    random = np.random.default_rng(seed)
    points, width = random.integers(-15, 75, (1 + seed % 5, 2)), [1, 2, 3, 10, 25, 200][seed % 6]
    if seed % 4 == 0:
        points[:, seed % 8 // 4] = 20  # level or upright
    centres = np.stack(np.meshgrid(np.arange(61), np.arange(47)), axis=2)
    distance = np.full((47, 61), np.inf)
    for start, end in zip([points[0], *points], points, strict=False):
        along = ((centres - start) @ (end - start) / max(1, (end - start) @ (end - start))).clip(0, 1)
        distance = np.minimum(distance, np.linalg.norm(centres - start - along[..., None] * (end - start), axis=2))
    hole = np.zeros((47, 61), bool)
    paint(hole, points.tolist(), width, True)
    assert np.array_equal(Marks(hole).read(), distance <= width / 2 + 1e-9)


def test_one_marked_pixel_shows_in_a_small_preview():
    hole = np.zeros((400, 3000), bool)
    hole[205, 1234] = True
    alpha = np.asarray(Image.open(BytesIO(preview_hole(hole, 100)[0])).convert("RGBA"))[..., 3]
    assert np.argwhere(alpha).tolist() == [[2, 12]]


@pytest.mark.parametrize(("mode", "dtype"), [("CMYK", np.uint8), ("RGBA", np.uint16), ("L", np.uint16)])
def test_any_part_of_a_patched_picture_loses_nothing(tmp_path, mode, dtype):
    photo = noise(30, 20, mode, dtype)
    picture, expected = Picture.store(photo, tmp_path), photo.pixels.copy()
    for seed, patch in enumerate([Box(2, 3, 20, 12), Box(15, 8, 30, 20)], 1):
        expected[patch.slices] = noise(30, 20, mode, dtype, seed).pixels[patch.slices]
        picture = picture.patched(Photo(expected, mode), patch, tmp_path)
    for part in (picture.frame, Box(10, 5, 25, 15), Box(0, 14, 5, 20)):
        assert np.array_equal(picture.read(part).pixels, expected[part.slices])
