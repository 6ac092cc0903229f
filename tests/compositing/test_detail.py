"""The detail stage, on fills that are made from the truth or from nothing, in place of a model's."""

import numpy as np
import pytest
import torch
from scipy import ndimage, sparse
from skimage import data

from nuwa_lip_diffusers.compositing import Edit, Framing, Intent, plan_rounds
from nuwa_lip_diffusers.compositing.detail import add_detail, poisson, stage
from nuwa_lip_diffusers.compositing.detail.patches import Grid, read_patches
from nuwa_lip_diffusers.compositing.detail.pyramid import double
from nuwa_lip_diffusers.evaluation.scorers import seam_step
from nuwa_lip_diffusers.photos import Photo, read_photo

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def disc(shape, radius):
    y, x = np.ogrid[: shape[0], : shape[1]]
    return (y - shape[0] // 2) ** 2 + (x - shape[1] // 2) ** 2 < radius**2


def softened(pixels, hole, sigma=3):
    return np.where(hole[..., None], ndimage.gaussian_filter(pixels, sigma, axes=(0, 1)), pixels)


def detailed(fill, hole, intent=Intent.REMOVE, mode=None, device="cpu"):
    photo = Photo(fill, mode) if mode else read_photo(fill)
    filled = Photo(fill.copy(), photo.mode)
    add_detail(Edit(photo, hole, 256, plan_rounds(hole, Framing(256)), intent), filled, torch.device(device))
    return filled.pixels


def fine(pixels, where):
    values = pixels.astype(float)
    return np.abs(values - ndimage.gaussian_filter(values, 1.5, axes=(0, 1)))[where].mean()


def grainy(values, sigma=2, seed=0):
    return (values + np.random.default_rng(seed).normal(0, sigma, values.shape)).round().clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("texture", "radius"), [(data.grass, 30), (data.gravel, 110), (data.brick, 70)])
def test_a_soft_fill_gets_the_fine_detail_of_the_truth(texture, radius, device):
    truth = texture()[..., None]
    hole = disc(truth.shape, radius)
    fill = softened(truth, hole)
    result = detailed(fill, hole, device=device)
    assert fine(fill, hole) / fine(truth, hole) < 0.4
    assert 0.75 < fine(result, hole) / fine(truth, hole) < 1.3
    assert seam_step(result, hole) < 1.2 * seam_step(truth, hole)
    assert np.array_equal(result[~hole], truth[~hole])
    assert np.array_equal(detailed(fill, hole, device=device), result)


def test_a_gradient_gets_grain_and_no_blocks():
    y, x = np.mgrid[:400, :500]
    smooth = np.dstack([40 + 0.3 * y, 60 + 0.2 * x, 200 - 0.15 * (x + y)])
    truth, hole = grainy(smooth), disc(y.shape, 100)
    result = detailed(softened(truth, hole), hole)
    assert np.abs(ndimage.gaussian_filter(result - smooth, 3, axes=(0, 1)))[hole].max() < 2
    assert 0.75 < fine(result, hole) / fine(truth, hole) < 1.3


@pytest.mark.parametrize("tilt", [0, 0.1])
def test_a_horizon_stays_straight_though_the_fill_wobbles(tilt):
    y, x = np.mgrid[:400, :600]
    line, hole = 200 + tilt * (x - 300), disc(y.shape, 90)
    wobbly = 190 - 120 * (y - line - 3 * np.sin(x / 9) * hole + 0.5).clip(0, 1)
    result = detailed(softened(grainy(wobbly[..., None]), hole, 2), hole)[..., 0]
    found = (result > 130).sum(axis=0)
    assert np.abs(found - line[0]).max() <= 2


def test_a_subject_keeps_its_shape_and_its_background_gets_texture():
    truth = data.grass()[..., None].repeat(3, axis=2) // np.uint8([2, 1, 3])
    hole, ball, inside = (disc(truth.shape, radius) for radius in (130, 60, 52))
    fill = softened(truth, hole)
    fill[ball] = 220, 30, 40
    result = detailed(fill, hole, Intent.SUBJECT)
    assert np.array_equal(result[..., 0] > 160, ball)
    assert 0.3 < fine(result, inside) < 3  # grain, where the grass has ten times as much
    around = hole & ~disc(truth.shape, 80)
    assert fine(result, around) > 0.75 * fine(truth, around)


def test_what_the_model_invents_in_a_removal_gives_way_to_the_photo():
    truth = data.grass()[..., None].repeat(3, axis=2) // np.uint8([2, 1, 3])
    hole, ball = disc(truth.shape, 130), disc(truth.shape, 60)
    fill = softened(truth, hole)
    fill[ball] = 220, 30, 40
    assert np.abs(detailed(fill, hole)[ball].mean(0) - truth[~hole].mean(0)).max() < 15


def test_a_thin_horizon_returns_to_its_row_if_the_fill_moved_it():
    y, hole = np.mgrid[:400, :700][0], disc((400, 700), 120)
    scene = np.where(y < 200, 170, 90) + 70 * (np.abs(y - 200 + 3 * hole) < 2)
    result = detailed(softened(grainy(scene[..., None]), hole, 2), hole)[..., 0]
    assert (np.abs(ndimage.uniform_filter1d(result, 9, axis=1).argmax(axis=0) - 199) <= 1).all()


def test_a_background_that_the_photo_lacks_is_kept():
    truth = data.gravel()[..., None].repeat(3, axis=2)
    hole, pond = disc(truth.shape, 120), disc(truth.shape, 80)
    fill = softened(truth, hole)
    fill[pond] = 20, 60, 200
    assert np.abs(detailed(fill, hole, Intent.BACKGROUND).astype(int) - fill)[disc(truth.shape, 70)].mean() < 3


def test_a_long_wire_in_one_window_is_worked_on_in_small_parts(monkeypatch):
    truth = np.tile(data.gravel(), (3, 3))[..., None]
    hole = np.abs(np.subtract(*np.ogrid[:1536, :1536])) < 4
    filled, areas, build = read_photo(softened(truth, hole)), [], stage.build_levels
    monkeypatch.setattr(stage, "build_levels", lambda *parts: areas.append(parts[1].numel()) or build(*parts))
    add_detail(Edit(filled, hole, 256, plan_rounds(hole, Framing(256, margin=32))), filled, torch.device("cpu"))
    assert sum(areas) < hole.size / 2 and fine(filled.pixels, hole) > 0.75 * fine(truth, hole)


def test_sixteen_bits_are_kept():
    truth = 30000 + data.gravel()[..., None].astype(np.uint16) // 2  # all of it within one 8-bit level
    hole = disc(truth.shape, 50)
    result = detailed(softened(truth, hole), hole)
    assert result.dtype == np.uint16 and len(np.unique(result[hole])) > 40


@pytest.mark.parametrize("seed", range(24))
def test_any_photo_and_hole(seed):
    rng = np.random.default_rng(seed)
    shape = [(8, 8), (13, 40), (97, 211), (300, 17), (241, 263), (30, 30)][seed % 6]
    mode = ["L", "LA", "RGB", "RGBA", "CMYK"][seed % 5]
    fill = rng.integers(256, size=(*shape, len(mode)), dtype=np.uint8)
    hole = ndimage.gaussian_filter(rng.normal(size=shape), [1, 12][seed % 2])
    hole = hole >= np.quantile(hole, [0.99, 0.7, 0.2, 0][seed % 4])
    if mode.endswith("A"):
        fill[..., -1] = 255 * (np.arange(shape[1]) > 3)
    intent = list(Intent)[seed // 8]
    result = detailed(fill, hole, intent, mode)
    assert np.array_equal(result[~hole], fill[~hole])
    if mode.endswith("A"):
        assert np.array_equal(result[..., -1], fill[..., -1])
        fill[~hole & (fill[..., -1] == 0)] = 0
        assert np.array_equal(detailed(fill, hole, intent, mode)[hole], result[hole])


@pytest.mark.parametrize("sharpness", [1, 4])
def test_patches_that_stay_in_place_vote_the_picture_back(sharpness):
    image, hole = (
        torch.rand(3, 37, 50, generator=torch.Generator().manual_seed(0)),
        torch.from_numpy(disc((37, 50), 17)),
    )
    grid = Grid.over(hole, 6)
    torch.testing.assert_close(grid.vote(grid.read(image), sharpness)[:, hole], image[:, hole])
    assert torch.equal(read_patches(image, torch.tensor([[25, 38]]), 12)[0], image[:, 25:, 38:])


def test_slopes_are_integrated_as_a_direct_solver_does():
    generator, hole = torch.Generator().manual_seed(0), disc((14, 17), 8)  # it touches two edges
    guide, source = torch.rand(2, 1, 14, 17, generator=generator)
    steps = [sparse.eye(n - 1, n, 1) - sparse.eye(n - 1, n) for n in hole.shape]
    slopes = sparse.vstack([sparse.kron(steps[0], sparse.eye(17)), sparse.kron(sparse.eye(14), steps[1])]).toarray()
    system = np.vstack([slopes, np.eye(hole.size) / poisson.REACH])[:, hole.ravel()]
    wanted = np.concatenate([slopes @ (source - guide).numpy().ravel(), np.zeros(hole.size)])
    change = poisson.integrate(poisson.slopes_of(source), guide, torch.from_numpy(hole)) - guide
    np.testing.assert_allclose(change[0].numpy()[hole], np.linalg.lstsq(system, wanted)[0], atol=1e-3)
    assert not change[0].numpy()[~hole].any()


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 1, 5), (4, 7, 2), (3, 10, 13)])
def test_doubling_is_torchs_bilinear_enlargement(shape):
    image = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(double(image), torch.nn.functional.interpolate(image[None], None, 2, "bilinear")[0])
