import gc
import math
import mmap
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from torch.nn import functional as F
from transformers.utils.constants import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from nuwa_lip_diffusers.evaluation import scorers
from nuwa_lip_diffusers.evaluation.costs import measure_costs
from nuwa_lip_diffusers.evaluation.scorers import Truth, clip_scorer, lpips_scorer, score_pixels, seam_step
from nuwa_lip_diffusers.evaluation.statistics import Estimate, FrechetDistance, Tally, draw_counts
from nuwa_lip_diffusers.models.lpips import LPIPS

CPU = torch.device("cpu")
HOLE = np.pad(np.ones((16, 16), bool), 8)  # a quarter of the picture


def flat(inside, outside):
    return np.where(HOLE[..., None], inside, outside).astype(np.uint8).repeat(3, axis=2)


def test_pixel_metrics():
    [scores] = score_pixels([flat(90, 100)], Truth(flat(100, 100), HOLE, ""))
    assert scores["psnr"] == pytest.approx(20 * math.log10(255 / 5))
    assert (scores["outside_change"], scores["seam_step"]) == (0, 10)
    [scores] = score_pixels([flat(200, 97)], Truth(flat(100, 100), HOLE, ""))
    assert (scores["outside_change"], scores["seam_step"]) == (3, 103)


def test_pixel_metrics_of_an_exact_copy_and_of_a_hole_without_an_edge():
    [scores] = score_pixels([flat(9, 9)], Truth(flat(9, 9), np.ones_like(HOLE), ""))
    assert scores["psnr"] == 100
    assert np.isnan([scores["outside_change"], scores["seam_step"]]).all()


def test_the_seam_of_a_ramp_is_its_slope_on_half_of_the_edge():
    ramp = np.broadcast_to(np.arange(0, 128, 4, dtype=np.uint8)[:, None], (32, 32, 3))
    assert seam_step(ramp, HOLE) == seam_step(ramp.swapaxes(0, 1), HOLE) == 2


@torch.no_grad()
def test_clip_score_is_a_hundred_cosines():
    clip, tokenizer = scorers.load_open_clip()
    side = clip.config.vision_config.image_size
    picture = np.random.default_rng(0).integers(256, size=(side, side, 3), dtype=np.uint8)
    pixels = torch.tensor((picture / 255 - OPENAI_CLIP_MEAN) / OPENAI_CLIP_STD).float().permute(2, 0, 1)[None]
    image = clip.get_image_features(pixels).pooler_output
    text = clip.get_text_features(**tokenizer("a cat", return_tensors="pt")).pooler_output
    score, truth = clip_scorer(clip, tokenizer, CPU), Truth(picture, HOLE, "a cat")
    _, scores = score([255 - picture, picture], truth)
    assert scores["clip_score"] == pytest.approx(100 * F.cosine_similarity(image, text).item(), abs=1e-3)
    np.testing.assert_allclose(scores["clip_features"], F.normalize(image)[0], atol=1e-5)
    assert np.isnan(score([picture], replace(truth, caption=""))[0]["clip_score"])


@torch.no_grad()
def test_lpips_of_orthogonal_features(monkeypatch):
    """One channel fires above mid grey and the other below, so the unit features differ by 2 across it."""
    lpips = LPIPS(stages=((2,),))
    lpips.features[0].weight.zero_()[:, 0, 1, 1] = torch.tensor([1.0, -1.0])
    lpips.features[0].bias.zero_()
    lpips.heads[0].fill_(1)
    monkeypatch.setattr(scorers, "LPIPS_PIXELS", 2 * HOLE.size)
    pictures = [flat(100, 200), flat(200, 200), flat(200, 100), flat(100, 100)]
    scores = lpips_scorer(lpips, CPU)(pictures, Truth(flat(200, 200), HOLE, ""))
    assert [score["lpips"] for score in scores] == pytest.approx([0.5, 0, 1.5, 2])


def test_fid_of_scaled_and_shifted_features():
    """From x to 3x + 2 the distance is |2 mean + 2|^2 + (3 - 1)^2 trace(covariance)."""
    real = np.random.default_rng(0).normal(size=(300, 6))
    distance = FrechetDistance(6)
    for block in np.split(real, 3):
        distance.add(block, 3 * block + 2)
    expected = np.square(2 * real.mean(0) + 2).sum() + 4 * np.cov(real.T).trace()
    assert distance.estimate().value == pytest.approx(expected)


def clip_distance(real, filled):
    tally = Tally()
    tally.add_distance(real, filled, draw_counts(len(real), np.random.default_rng(0)))
    return Estimate.of(tally.draws)


def test_clip_distance_between_two_points():
    assert clip_distance(np.zeros((5, 2)), np.full((5, 2), 10.0)).value == pytest.approx(2000 * (1 - math.exp(-1)))


def test_clip_distance_between_gaussians_covers_its_closed_form():
    rng, spread = np.random.default_rng(1), 100 + 2 * 4**2  # the kernel's variance, and both sets'
    estimate = clip_distance(rng.normal(0, 4, (400, 2)), rng.normal(3, 4, (400, 2)))
    assert estimate.low < 2000 * 100 / spread * (1 - math.exp(-18 / (2 * spread))) < estimate.high
    assert estimate.high < 2 * estimate.low


def test_clip_distance_is_unbiased_on_few_photos_that_resemble_their_fills():
    rng, values = np.random.default_rng(2), []
    for _ in range(300):
        known, hole, fill = rng.normal(size=(3, 8, 16))
        tally = Tally(np.zeros(1), np.zeros(1))
        tally.add_distance(known + hole / 2, known + fill / 2, np.ones((1, 8)))
        values.append(tally.draws[0])
    assert abs(np.mean(values)) < 3 * stats.sem(values)


def test_intervals_in_blocks_agree_with_scipy_and_pass_over_nan():
    rng, tally = np.random.default_rng(3), Tally()
    values = rng.exponential(size=300)
    for block in np.split(values, 3):
        tally.add_values(np.append(block, np.nan), draw_counts(101, rng))
    estimate = Estimate.of(tally.draws)
    expected = stats.bootstrap([values], np.mean, method="percentile", rng=0).confidence_interval
    assert estimate.value == pytest.approx(values.mean())
    assert (estimate.low, estimate.high) == pytest.approx(tuple(expected), abs=0.01)


def test_costs_see_the_time_and_memory_that_is_freed_before_the_end():
    gc.collect()
    with measure_costs(CPU) as idle:
        pass
    with measure_costs(CPU) as busy:
        held = np.frombuffer(mmap.mmap(-1, 200_000_000), np.uint8)  # malloc might reuse what earlier tests freed
        held[:] = 1
        time.sleep(0.2)
        del held
    assert busy["seconds"] >= 0.2
    assert busy["peak_memory"] - idle["peak_memory"] == pytest.approx(200, abs=20)


@pytest.mark.cuda
def test_costs_on_a_gpu_count_its_tensors():
    before = torch.cuda.memory_allocated() / 1e6
    with measure_costs(torch.device("cuda")) as costs:
        torch.ones(200_000_000, dtype=torch.uint8, device="cuda")
    assert costs["peak_memory"] - before == pytest.approx(200, abs=5)
