"""Each mask does what its author plainly meant, or is refused with a remedy."""

from io import BytesIO

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage, special

from nuwa_lip_diffusers.photos import read_mask, read_masks, read_photo

Y, X = np.mgrid[:192, :256]
DISCS = [np.hypot(X - x, Y - y) < radius for x, y, radius in [(50, 60, 30), (100, 70, 28), (200, 140, 20)]]
ALL = np.any(DISCS, axis=0)
SKY = np.dstack([60 + Y // 4, 110 + Y // 3, 200 + Y // 8]).astype(np.uint8)
PHOTO = read_photo(SKY)


def painted(colours, backdrop=0):
    """The three discs, of which the first two touch."""
    mask = np.full((192, 256, np.size(colours[0])), backdrop, np.uint8)
    for disc, colour in zip(DISCS, colours, strict=True):
        mask[disc] = colour
    return Image.fromarray(mask.squeeze())


def erased(colour, where):
    return Image.fromarray(np.dstack([np.broadcast_to(colour, SKY.shape), ~where * 255]).astype(np.uint8))


def as_jpeg(image, quality=75):
    file = BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file)


@pytest.mark.parametrize(
    ("colour", "where"),
    [
        (255, ALL),
        (128, ALL),
        (0, ALL),
        (0, (X < 60) & (Y < 90)),
        (0, Y < 150),
        (255, (abs(X - 128) < 120) & (abs(Y - 96) < 90)),
        (SKY, ALL),
        (SKY, Y < 120),
        (SKY, ~DISCS[0]),
    ],
)
def test_an_erased_hole_is_refused_until_the_mask_is_inverted(colour, where):
    with pytest.raises(ValueError, match=r"either part could be the hole.*--invert-mask"):
        read_mask(erased(colour, where), PHOTO)
    assert np.array_equal(read_mask(erased(colour, where), PHOTO, invert=True), where)


def test_a_mask_is_inverted_before_it_grows():
    found = read_mask(painted([0, 0, 0], 255), PHOTO, grow=3, invert=True)
    assert np.array_equal(found, ndimage.distance_transform_edt(~ALL) <= 3)


@pytest.mark.parametrize("form", [lambda image: image, as_jpeg, lambda image: np.asarray(image) / 255])
@pytest.mark.parametrize("paint", [(255, 0, 0), (0, 90, 200)])
def test_paint_on_a_screenshot_is_refused(paint, form):
    screenshot = painted([paint] * 3, 255)
    ImageDraw.Draw(screenshot).text((10, 120), "Account 1234\nBalance 56.78", "black")
    with pytest.raises(ValueError, match="backdrop is not black"):
        read_mask(form(screenshot), PHOTO)


@pytest.mark.parametrize(
    "mask",
    [
        Image.new("L", (256, 192), 16),
        Image.new("RGB", (256, 192), (3, 2, 9)),
        np.full((192, 256), 1e-6),
        np.full((192, 256), 16.0),
        np.full((192, 256), 4000, np.uint16),
        np.random.default_rng(0).random((192, 256)) * 1e-6,
        np.random.default_rng(0).integers(14, 19, (192, 256), np.uint8),
        special.expit(-3 - np.hypot(X - 50, Y - 50) / 30),
        -1 - np.hypot(X, Y),
    ],
)
def test_a_mask_that_is_nearly_black_all_over_is_empty(mask):
    assert not read_mask(mask, PHOTO).any()


def test_a_mask_of_one_doubtful_level_is_refused():
    for level in (1, 90):
        with pytest.raises(ValueError, match="all of the photo or none"):
            read_mask(Image.new("L", (256, 192), level), PHOTO)
    assert read_mask(np.ones((192, 256), np.uint8), PHOTO).all()


def voc(palette):
    labels = Image.fromarray(np.where(ndimage.binary_erosion(ALL, iterations=3), 8, ALL * 255).astype(np.uint8))
    if palette:
        labels.putpalette([0, 0, 0] * 8 + [64, 0, 0] * 247 + [224, 224, 192])
    return labels


MARKS = {
    "labels": lambda: painted([1, 2, 3]),
    "labels far apart": lambda: painted([1, 200, 7]),
    "label tensor": lambda: torch.tensor(np.array(painted([1, 2, 3]))).long(),
    "scaled labels": lambda: np.asarray(painted([3, 1, 1])) / 255,
    "voc": lambda: voc(palette=True),
    "voc numbers": lambda: voc(palette=False),
    "white and dark green": lambda: painted([(255, 255, 255), (0, 100, 0), (0, 64, 0)]),
    "strong and faint strokes": lambda: painted([(255, 0, 0, 255), (255, 0, 0, 60), (0, 0, 0, 30)]),
    "logits": lambda: np.where(ALL, ndimage.distance_transform_edt(ALL) / 2, -ndimage.distance_transform_edt(~ALL)),
    "probabilities": lambda: special.expit(MARKS["logits"]().clip(-15) / 3).astype(np.float32),
}


@pytest.mark.parametrize("form", MARKS)
def test_every_mark_counts(form):
    assert np.array_equal(read_mask(MARKS[form](), PHOTO), ALL)


@pytest.mark.parametrize("soften", [as_jpeg, lambda image: image.filter(ImageFilter.GaussianBlur(1.5))])
def test_a_dim_mark_counts_beside_soft_edges_and_noise(soften):
    found = read_mask(soften(painted([255, 70, 70])), PHOTO)
    assert found[ndimage.binary_erosion(ALL)].all() and not found[~ndimage.binary_dilation(ALL, iterations=3)].any()


SOFTENED = {
    "blur 33": lambda mask: mask.filter(ImageFilter.GaussianBlur(33)),
    "blur 33 as floats": lambda mask: np.asarray(mask.filter(ImageFilter.GaussianBlur(33))) / 255,
    "anti-aliased": lambda mask: mask.resize((1024, 768)).rotate(7).reduce(4),
    "jpeg 30": lambda mask: as_jpeg(mask, 30),
    "jpeg 100": lambda mask: as_jpeg(mask, 100),
    "enlarged jpeg": lambda mask: as_jpeg(mask.reduce(4)).resize(mask.size),
}


@pytest.mark.parametrize("form", SOFTENED)
def test_soft_edges_and_noise_are_no_marks_of_their_own(form):
    for x, y, width, height in np.random.default_rng(0).integers((-20, -20, 60, 60), (150, 100, 200, 150), (8, 4)):
        mask = Image.new("L", (256, 192))
        ImageDraw.Draw(mask).ellipse((x, y, x + width, y + height), 255)
        soft = np.asarray(SOFTENED[form](mask))
        assert np.array_equal(read_mask(soft, PHOTO), soft >= soft.max() / 2)


def test_planes_are_a_batch_or_one_colour_and_never_guessed():
    four = np.array([*DISCS, Y < 20], np.float32)
    assert np.array_equal([hole for _, hole in read_masks(torch.tensor(four), [PHOTO])], four > 0)
    for colour in [(1, 0, 0), (1, 1, 1, 1), (0, 0, 0, 1)]:
        [(_, hole)] = read_masks(np.multiply.outer(colour, ALL * 1.0), [PHOTO])
        assert np.array_equal(hole, ALL)
    with pytest.raises(ValueError, match=r"3 masks or one in colour.*mask\[:, None\]"):
        read_masks(four[:3], [PHOTO])
    assert len(read_masks(four[:3, None], [PHOTO])) == 3 and len(read_masks(four[None, :3], [PHOTO])) == 1
