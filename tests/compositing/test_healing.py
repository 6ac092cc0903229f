"""Specks and wires, on pictures whose right answer is known."""

import numpy as np
import pytest
from PIL import Image, ImageDraw
from skimage import data

from nuwa_lip_diffusers import Photo
from nuwa_lip_diffusers.compositing import heal
from nuwa_lip_diffusers.evaluation.retouching import fine_detail

SHAPE = 200, 260


def painted(*strokes, shape=SHAPE):
    """Each stroke is x, y and a diameter, or a line's two ends and its width."""
    hole = Image.new("1", shape[::-1])
    for *points, size in strokes:
        if len(points) == 2:
            ImageDraw.Draw(hole).circle(points, size / 2, 1)
        else:
            ImageDraw.Draw(hole).line(points, 1, size)
    return np.array(hole)


def random_strokes(rng):
    specks = [(*rng.integers(-2, 262, 2), rng.integers(1, 40)) for _ in range(rng.integers(1, 9))]
    return painted(*specks, (*rng.integers(-9, 270, 4).tolist(), int(rng.integers(1, 12))), (0, 0, 6), (259, 199, 6))


@pytest.mark.parametrize("period", [(1, 0), (0, 1), (1, 1), (2, -1)])
def test_stripes_run_on_through_specks_and_a_wire(period):
    rows, columns = np.indices(SHAPE)
    truth = np.where((period[0] * rows + period[1] * columns) % 14 < 5, 30, 220).astype(np.uint8)[..., None]
    hole = painted((60, 40, 10), (200, 30, 19), (0, 90, 259, 170, 5))
    healed, left = heal(Photo(truth * ~hole[..., None], "L"), hole)
    assert not left.any() and np.abs(healed.pixels - truth.astype(int)).max() <= 1


@pytest.mark.parametrize("picture", [data.gravel, data.grass])
def test_a_wire_gets_the_texture_around_it(picture):
    truth, hole = picture()[:200, :260, None], painted((0, 40, 259, 150, 9))
    healed, left = heal(Photo(truth, "L"), hole)
    assert not left.any() and 0.8 < fine_detail(healed.pixels, hole) / fine_detail(truth, hole) < 1.2


@pytest.mark.parametrize(
    ("seed", "mode", "dtype"), [(0, "RGB", np.uint8), (1, "L", np.uint16), (2, "CMYK", np.uint8), (3, "RGBA", "f4")]
)
def test_only_the_hole_changes_and_nothing_under_it_is_read(seed, mode, dtype):
    rng = np.random.default_rng(seed)
    hole, top = random_strokes(rng), 1 if dtype == "f4" else np.iinfo(dtype).max
    pixels = (rng.uniform(0.5, 0.6, (*SHAPE, len(mode))) * top).astype(dtype)
    other = np.asfortranarray(np.where(hole[..., None], np.nan if dtype == "f4" else 0, pixels).astype(dtype))
    before = pixels.copy(), hole.copy()
    (first, left), (second, same) = heal(Photo(pixels, mode), hole), heal(Photo(other, mode), np.asfortranarray(hole))
    healed = hole & ~left
    assert healed.any() and not (left & ~hole).any() and np.array_equal(left, same)
    assert np.array_equal(first.pixels[~healed], pixels[~healed]) and first.pixels.dtype == pixels.dtype
    assert np.array_equal(first.pixels[healed], second.pixels[healed])
    assert np.abs(first.pixels[healed] / top - 0.55).max() < 0.15
    assert np.array_equal(pixels, before[0]) and np.array_equal(hole, before[1])


@pytest.mark.parametrize("seed", range(3))
def test_a_flat_colour_stays_exactly_so(seed):
    hole, page = random_strokes(np.random.default_rng(seed)), np.full((*SHAPE, 3), (250, 3, 128), np.uint8)
    healed, left = heal(Photo(page * ~hole[..., None], "RGB"), hole)
    assert not left[:4, :4].any() and np.array_equal(healed.pixels[~left], page[~left])


def test_a_spot_is_healed_on_a_sky_but_left_where_shapes_meet():
    rows, columns = np.indices(SHAPE)
    sky, hole = (100 + rows / 4).astype(np.uint8)[..., None], painted((130, 100, 38))
    healed, left = heal(Photo(sky, "L"), hole)
    assert not left.any() and np.abs(healed.pixels - sky.astype(int)).max() <= 1
    spokes = np.where(np.sin(3 * np.arctan2(rows - 100, columns - 130)) > 0, 20, 230).astype(np.uint8)[..., None]
    assert np.array_equal(heal(Photo(spokes, "L"), hole)[1], hole)


def test_a_wire_is_healed_apart_from_the_pole_that_it_hangs_on():
    pole = painted((50, 0, 50, 199, 70))
    left = heal(Photo(np.zeros((*SHAPE, 1), np.uint8), "L"), pole | painted((50, 60, 259, 90, 4)))[1]
    assert left[pole].all() and not left[:, 140:].any()


@pytest.mark.parametrize("shape", [(1, 1), (3, 40), (12, 12), (60, 60)])
def test_a_hole_without_a_patch_to_take_is_left(shape):
    hole = np.indices(shape).sum(0) % 2 == 0
    assert np.array_equal(heal(Photo(np.zeros((*shape, 3), np.uint8), "RGB"), hole)[1], hole)


def test_colours_under_transparent_pixels_never_reach_a_speck():
    pixels = np.full((*SHAPE, 4), (90, 90, 90, 255), np.uint8)
    pixels[:, 130:] = 255, 0, 0, 0
    near, on_edge = painted((105, 50, 8)), painted((130, 150, 8))
    healed, left = heal(Photo(pixels, "RGBA"), near | on_edge)
    assert np.array_equal(left, on_edge) and np.array_equal(healed.pixels, pixels)
