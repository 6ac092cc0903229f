"""Windows and paste-back, with plain functions standing in for the model."""

from itertools import permutations

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy import ndimage

from nuwa_lip_diffusers.compositing import Canvas, Edit, Framing, Intent, plan_rounds, plan_single
from nuwa_lip_diffusers.compositing.pasting import EdgeBand, enlarge
from nuwa_lip_diffusers.compositing.windows import MAX_WINDOWS
from nuwa_lip_diffusers.photos import Photo, extend_canvas, read_photo
from nuwa_lip_diffusers.photos.geometry import Box

SIDE = 64


def sloppy_decoder(pixels, hole):
    """Continues the nearest known colour, and is off by a tint and by noise everywhere, as a real decoder is."""
    nearest = ndimage.distance_transform_edt(hole, return_distances=False, return_indices=True)
    noise = np.random.default_rng(0).normal(0, 0.04, pixels.shape)
    return (pixels[tuple(nearest)] + [0.15, -0.1, 0.05] + noise).clip(-1, 1).astype(np.float32)


def new_canvas(photo, hole, side=SIDE, margin=None, single_window=False, close_up=None, **options):
    framing = Framing(side, margin, close_up)
    rounds = [[plan_single(hole, framing)]] if single_window else plan_rounds(hole, framing)
    return Canvas(Edit(photo, hole, side, rounds, **options))


def crop(canvas, window):
    return canvas.view(window).for_model, canvas.view(window).unknown


def fill(photo, hole, decoder=sloppy_decoder, **options):
    canvas = new_canvas(photo, hole, **options)
    for windows in canvas.edit.rounds:
        for window, seen in [(window, crop(canvas, window)) for window in windows]:
            canvas.paste(window, decoder(*seen))
    return canvas.photo


def random_case(seed):
    random = np.random.default_rng(seed)
    width, height = [(8, 8), (50, 31), (64, 64), (65, 200), (700, 20), (9, 300), (333, 250)][seed % 7]
    mode, channels = [("L", 1), ("LA", 2), ("RGB", 3), ("RGBA", 4), ("CMYK", 4)][seed % 5]
    dtype, peak = [(np.uint8, 255), (np.uint16, 65535), (np.float32, 1)][seed % 3]
    mask = Image.new("1", (width, height))
    draw = ImageDraw.Draw(mask)
    for _ in range(random.integers(1, 4)):
        corners = np.sort(random.integers(0, (width, height), (2, 2)), axis=0).ravel().tolist()
        [draw.rectangle, draw.line, draw.point][random.integers(3)](corners, fill=1)
    hole = np.array(mask.convert("L")) > 0
    photo = Photo((random.random((height, width, channels)) * peak).astype(dtype), mode)
    return photo, ~hole if seed % 8 == 7 else hole, [None, None, 0, 10][seed % 4]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(42))
def test_only_the_hole_changes_and_nothing_under_it_leaks(seed):
    photo, hole, margin = random_case(seed)
    before = photo.pixels.copy()
    result = fill(photo, hole, margin=margin)
    assert (result.mode, result.pixels.dtype) == (photo.mode, before.dtype)
    assert np.array_equal(result.pixels[~hole], before[~hole])
    assert np.array_equal(photo.pixels, before)
    before[hole] = 0
    assert np.array_equal(fill(Photo(before, photo.mode), hole, margin=margin).pixels, result.pixels)


@pytest.mark.parametrize("seed", range(42))
def test_windows_are_square_cover_the_hole_and_are_independent(seed):
    photo, hole, margin = random_case(seed)
    covered = np.zeros_like(hole)
    for windows in new_canvas(photo, hole, SIDE, margin=margin).edit.rounds:
        assert not any(one.square.overlaps(other.core) for one, other in permutations(windows, 2))
        for window in windows:
            assert window.square.width == window.square.height and window.core.within(window.square) == window.core
            covered[window.core.slices] = True
    assert covered[hole].all()


def test_a_photo_of_the_models_size_is_passed_exactly():
    random = np.random.default_rng(0)
    pixels, hole = random.integers(0, 256, (SIDE, SIDE, 3), np.uint8), np.zeros((SIDE, SIDE), bool)
    hole[:3, :3] = hole[-9:, -9:] = True
    canvas = new_canvas(read_photo(pixels), hole, SIDE, paste_back=False)
    [[window]] = canvas.edit.rounds
    seen, crop_hole = crop(canvas, window)
    assert np.array_equal(crop_hole, hole)
    assert np.array_equal(seen, (pixels.astype(np.float32) / 255 * 2 - 1) * ~hole[..., None])
    decoded = random.uniform(-1, 1, seen.shape).astype(np.float32)
    canvas.paste(window, decoded)
    assert np.array_equal(canvas.photo.pixels, np.rint((decoded / 2 + 0.5) * 255))


def blank(width, height):
    return Photo(np.zeros((height, width, 3), np.uint8), "RGB"), np.zeros((height, width), bool)


def sizes(photo, hole, **options):
    return [
        [window.square.width for window in windows] for windows in new_canvas(photo, hole, 256, **options).edit.rounds
    ]


def test_window_sizes():
    photo, hole = blank(3000, 2000)
    assert sizes(photo, hole) == [] and sizes(photo, hole, single_window=True) == [[3000]]
    hole[500:650, 500:650] = True
    assert sizes(photo, hole) == [[256]]
    assert sizes(photo, hole, margin=20) == [[190]] and sizes(photo, hole, margin=200) == [[550]]
    hole[1500:1510, 2500:2510] = hole[1560:1570, 2560:2570] = True
    assert sizes(photo, hole) == [[256, 256]]
    assert len(sizes(photo, hole, single_window=True)[0]) == 1


def test_a_long_stroke_is_filled_at_the_photos_resolution():
    photo, hole = blank(3000, 2000)
    hole[1000:1003] = True
    assert {size for windows in sizes(photo, hole) for size in windows} == {256}


def test_dust_takes_a_bounded_number_of_windows():
    photo, hole = blank(3000, 2000)
    hole[5::90, 5::90] = True
    assert 1 < sum(map(len, sizes(photo, hole))) <= MAX_WINDOWS


def test_a_circle_stays_round():
    y, x = np.ogrid[:40, :500]
    photo, hole = blank(500, 40)
    photo.pixels[(x - 250) ** 2 + (y - 20) ** 2 < 100] = 255
    hole[20, 250] = True
    canvas = new_canvas(photo, hole, SIDE, margin=20)
    white = crop(canvas, canvas.edit.rounds[0][0])[0][..., 0] > 0
    assert abs(white.any(axis=0).sum() - white.any(axis=1).sum()) <= 1


def test_a_thin_stroke_reaches_the_model_through_any_scaling():
    photo, hole = blank(1500, 1500)
    hole[701] = True
    canvas = new_canvas(photo, hole, SIDE, single_window=True)
    assert crop(canvas, canvas.edit.rounds[0][0])[1].any(axis=0).all()


@pytest.mark.parametrize("size", [48, 64, 150, 900])
def test_no_step_at_the_edge_of_a_gradient(size):
    y, x = np.mgrid[:size, :size] / size
    photo = read_photo((np.dstack([x, y, (x + y) / 2]) * 200 + 20).round().astype(np.uint8))
    hole = (x - 0.5) ** 2 + (y - 0.45) ** 2 < 0.06

    def step(image, region):
        steps = [np.abs(np.diff(image.to_array(), axis=axis))[np.diff(region, axis=axis)] for axis in (0, 1)]
        return np.concatenate(steps).mean()

    result = fill(photo, hole)
    for region in (hole, ndimage.binary_erosion(hole, iterations=2)):  # nor just inside it
        assert step(result, region) <= 1.5 * step(photo, region)


@pytest.mark.parametrize("size", [64, 400])
@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_a_new_object_keeps_its_colour(size, mode):
    def red_spot(pixels, hole):
        return pixels + (ndimage.binary_erosion(hole, iterations=4)[..., None] * np.float32([0.8, -0.8, -0.8]))

    hole = np.zeros((size, size), bool)
    hole[size // 4 : -size // 4, size // 4 : -size // 4] = True
    result = fill(
        read_photo(Image.new("RGB", (size, size), (128,) * 3).convert(mode)), hole, red_spot, intent=Intent.SUBJECT
    )
    assert np.abs(result.to_rgb()[size // 2, size // 2] - np.array([230, 26, 26])).max() <= 3


def test_a_cmyk_fill_uses_the_black_around_it(hole):
    photo = read_photo(Image.new("CMYK", (64, 48), (30, 60, 90, 120)))
    result = fill(photo, hole, lambda pixels, _: np.broadcast_to(pixels[0, 0], pixels.shape))
    assert np.array_equal(result.pixels, photo.pixels)


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
def test_ten_edits_in_a_row(tmp_path, rgb, hole, suffix):
    path = tmp_path / f"edit.{suffix}"
    read_photo(rgb).save(path)
    for _ in range(10):
        fill(read_photo(path), hole).save(path)
    assert np.array_equal(read_photo(path).pixels[~hole], rgb[~hole])


def test_outpainting_spreads_from_the_photo(picture):
    picture.putalpha(100)
    photo, hole = extend_canvas(picture, left=150, top=7, bottom=90)
    assert photo.size == (214, 145) and hole.sum() == 214 * 145 - 64 * 48

    def decoder(pixels, hole):
        assert not hole.all()
        return sloppy_decoder(pixels, hole)

    assert len(new_canvas(photo, hole, SIDE).edit.rounds) > 1
    result = fill(photo, hole, decoder).pixels
    assert np.array_equal(result[7:55, 150:], picture) and (result[hole, 3] == 100).all()


@pytest.mark.parametrize("amount", [-1, 1.5, 10**8])
def test_a_bad_extension_is_refused(picture, amount):
    with pytest.raises(ValueError, match="pixels"):
        extend_canvas(picture, left=amount)


def blotting_decoder(pixels, hole):
    """As the starter once did in small holes: a colour that has nothing to do with the photo."""
    return np.where(hole[..., None], np.float32([0.9, -0.8, 0.1]), pixels)


@pytest.mark.parametrize("box", [np.s_[60:68, 70:78], np.s_[50:55, :], np.s_[20:130, 30:150], np.s_[:40, :40]])
@pytest.mark.parametrize("colour", [(255, 255, 255), (70, 130, 220)])
def test_flat_colour_comes_back_whatever_the_model_paints(box, colour):
    photo, hole = blank(200, 160)
    photo.pixels[:], hole[box] = colour, True
    assert np.array_equal(fill(photo, hole, blotting_decoder).pixels, photo.pixels)


def test_a_wire_leaves_no_trail_in_a_sky_that_has_an_edge_elsewhere():
    photo, hole = blank(256, 256)
    photo.pixels[:] = np.random.default_rng(0).normal((90, 140, 210), 2, (256, 256, 3))
    photo.pixels[:, 200:], hole[100:108] = 20, True
    error = fill(photo, hole, blotting_decoder, side=256).pixels[100:108, :170] - np.array([90, 140, 210])
    assert np.abs(error).max() <= 12


@pytest.mark.parametrize("intent", list(Intent))
def test_black_and_white_stays_so_unless_colour_is_asked_for(picture, hole, intent):
    photo = read_photo(picture.getchannel("R").convert("RGB"))
    assert not np.ptp(fill(photo, hole, blotting_decoder, intent=intent).pixels, axis=2).any()
    if intent is not Intent.REMOVE:
        assert np.ptp(fill(photo, hole, blotting_decoder, intent=intent, wants_colour=True).pixels, axis=2).max() > 99


def test_a_subject_on_a_plain_area_keeps_its_edge_and_loses_its_haze():
    photo, hole = blank(256, 256)
    photo.pixels[:], hole[28:228, 28:228] = 128, True
    square = ndimage.binary_erosion(hole, iterations=8)

    def decoder(pixels, hole):
        return np.float32(0.04 * hole + 0.7 * square)[..., None].repeat(3, axis=2)

    result = fill(photo, hole, decoder, side=256, intent=Intent.SUBJECT).pixels
    assert result[square].min() > 210 and (result[~ndimage.binary_dilation(square, iterations=7)] == 128).all()


def test_a_close_up_frames_the_hole_tightly():
    photo, hole = blank(3000, 2000)
    hole[500:660, 500:600] = True
    assert sizes(photo, hole, close_up=0.125) == [[200]] and sizes(photo, hole, close_up=0.125, margin=5) == [[170]]


@pytest.mark.parametrize("size", [(64, 48), (500, 375)])
def test_alpha_in_the_hole_comes_from_around_it(hole, size):
    hole = np.array(Image.fromarray(hole).resize(size))
    writing, erased = (Photo(np.full((*hole.shape, 4), 200, np.uint8), "RGBA") for _ in range(2))
    writing.pixels[..., 3], erased.pixels[..., 3] = 255 * (hole & (np.arange(size[0]) % 4 == 0)), 255 * ~hole
    assert not fill(writing, hole).pixels[..., 3].any()
    assert (fill(erased, hole).pixels[..., 3] == 255).all()
    for intent in Intent.BACKGROUND, Intent.SUBJECT:
        assert np.array_equal(fill(writing, hole, intent=intent).pixels[..., 3], 255 * hole)


def test_a_cut_out_keeps_a_crisp_outline():
    photo, hole = Photo(np.full((64, 64, 2), 255, np.uint8), "LA"), np.zeros((64, 64), bool)
    photo.pixels[:32, :, 1], hole[16:48, 16:48] = 0, True
    alpha = fill(photo, hole).pixels[..., 1]
    assert not alpha[:29].any() and (alpha[35:] == 255).all()


@pytest.mark.parametrize("size", [(40, 30), (64, 48), (500, 375)])
@pytest.mark.parametrize("intent", [Intent.REMOVE, Intent.SUBJECT])
def test_colours_under_transparent_pixels_change_nothing(picture, hole, size, intent):
    hole, pixels = np.array(Image.fromarray(hole).resize(size)), np.array(picture.resize(size).convert("RGBA"))
    pixels[:, : size[0] // 4, 3] = 0
    other = np.where(pixels[..., 3:] == 0, np.uint8([255, 0, 255, 0]), pixels)
    first, second = (fill(read_photo(each), hole, intent=intent).pixels for each in (pixels, other))
    assert np.array_equal(first[hole], second[hole])


def test_enlarging_matches_pillow_and_repeats_the_edge():
    small = np.random.default_rng(0).random((6, 8), np.float32)
    whole = np.pad(Image.fromarray(small).resize((40, 30), Image.Resampling.BICUBIC), 2, mode="edge")
    np.testing.assert_allclose(enlarge(small, Box(2, 2, 42, 32), Box(0, 11, 25, 34)), whole[11:, :25], atol=1e-5)


def test_the_edge_band_removes_a_step_and_leaves_the_middle(hole):
    fill = np.full(hole.shape, 0.6, np.float32)
    EdgeBand(hole, ~hole, 4).correct(fill, np.full(hole.shape, 51, np.uint8))
    depth = ndimage.distance_transform_cdt(hole, "taxicab")
    assert np.allclose(fill[depth == 1], 0.2) and np.allclose(fill[depth > 8], 0.6)
