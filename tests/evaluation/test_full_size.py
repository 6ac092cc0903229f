"""The retouching and insertion modes."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from skimage import data

from nuwa_lip_diffusers.cli import main
from nuwa_lip_diffusers.data import open_dataset
from nuwa_lip_diffusers.evaluation import Method, Protocol, evaluate, runner, scorers
from nuwa_lip_diffusers.evaluation.cases import read_cases
from nuwa_lip_diffusers.evaluation.holes import insertion_holes
from nuwa_lip_diffusers.evaluation.methods import patch_fill
from nuwa_lip_diffusers.evaluation.naming import NOUNS, clip_namer, detector_namer, naming_scorer
from nuwa_lip_diffusers.evaluation.truth import Truth
from nuwa_lip_diffusers.hub.open_clip import load_open_clip


@pytest.fixture
def large(tmp_path):
    """A photo of gravel, and one of a grey card."""
    (tmp_path / "large").mkdir()
    Image.fromarray(data.gravel()[:200, :300]).save(tmp_path / "large/gravel.png")
    Image.new("RGB", (300, 200), (90, 90, 90)).save(tmp_path / "large/plain.png")
    return tmp_path / "large"


@pytest.mark.slow
def test_retouching_tells_the_truth_from_a_blur(large, tmp_path, monkeypatch):
    def blurred(photo, hole, *_):
        soft = ndimage.gaussian_filter(photo.astype(float), 3, axes=(0, 1)).round().astype(np.uint8)
        return np.where(hole[..., None], soft, photo)

    monkeypatch.setattr(runner, "patch_fill", lambda: None)
    methods = [Method("truth", lambda photo, *_: photo, sees_hole=True), Method("blur", blurred, sees_hole=True)]
    methods.append(Method("grey", lambda photo, *_: photo))
    report = evaluate(large, methods, tmp_path / "report", Protocol(mode="retouching"))
    truth, blur, grey = ({name: found.value for name, found in one.metrics.items()} for one in report.results[1:4])
    assert report.data["photos"] == 4 + 7  # only the card has room for blemishes
    assert (truth["detail_right"], truth["detail_ratio"], truth["lpips"], truth["colour_error"]) == (100, 1, 0, 0)
    assert blur["detail_right"] == 50 and blur["lpips"] > 0
    assert (grey["plain_error"], grey["plain_within"], truth["plain_within"]) == (128 - 90, 0, 100)
    assert "shown at 100%" in (tmp_path / "report/index.html").read_text(encoding="utf-8")


def test_cases_are_unscaled_and_the_halves_share_no_photo(large):
    halves = [
        list(read_cases(open_dataset(large), Protocol(mode="retouching", half=half))) for half in ("tune", "report")
    ]
    assert [{case.name.split(",")[0] for case in half} for half in halves] == [{"gravel.png"}, {"plain.png"}]
    assert all(np.array_equal(case.photo[..., 0], data.gravel()[:200, :300]) for case in halves[0])


def test_four_photos_ask_for_every_noun_once():
    photo, rng = np.zeros((200, 300, 3), np.uint8), np.random.default_rng(0)
    prompts = [hole.prompt for number in range(4) for hole in insertion_holes(photo, rng, number)]
    assert sorted(prompt.split()[1] for prompt in prompts if prompt) == sorted(NOUNS) and prompts.count("") == 8


@pytest.mark.slow
def test_the_insertion_command(large, tiny_folder, tmp_path, monkeypatch):
    def offline(device):
        raise OSError("offline")

    monkeypatch.setattr(scorers, "detector_namer", offline)
    options = ["--data", large, "-o", tmp_path / "report", "--model", tiny_folder, "--limit", 1, "--num-candidates", 1]
    assert main(["evaluate", "--insertion", *map(str, options)]) == 0
    saved = json.loads((tmp_path / "report/metrics.json").read_text())
    metrics = saved["results"][1]["metrics"]
    assert metrics["named_by_clip"] and metrics["invented_by_clip"] and metrics["named_by_detr"] is None
    assert "detr-resnet-50 did not load" in saved["missing"]["named_by_detr"]


@pytest.mark.slow
@pytest.mark.parametrize("load", [detector_namer, lambda device: clip_namer(*load_open_clip(), device)])
@torch.no_grad()
def test_the_real_classifiers_see_a_cat_where_there_is_one(load):
    score, cat = naming_scorer("it", load(torch.device("cpu"))), data.chelsea()
    grass, hole = data.grass()[:300, :451, None].repeat(3, axis=2), np.ones((300, 451), bool)

    def verdicts(name, before, prompt):
        return [found[f"{name}_by_it"] for found in score([cat, grass], Truth(before, hole, prompt))]

    assert verdicts("named", grass, "a cat") == verdicts("invented", grass, "") == [100, 0]
    assert verdicts("named", grass, "a bus") == verdicts("invented", cat, "") == [0, 0]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("gmic"), reason="needs G'MIC")
def test_gmic_fills_the_hole_alone():
    photo, hole = np.full((64, 80, 3), (200, 90, 30), np.uint8), np.zeros((64, 80), bool)
    hole[10:30, 20:50] = True
    result = patch_fill().fill(np.where(hole[..., None], np.uint8(128), photo), hole, "", 0)
    assert np.abs(result.astype(int) - photo).max() <= 1
