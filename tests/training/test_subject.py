"""Fine-tuning for one subject. The subject is a red disc, each time on another plain background."""

from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import ModelCard
from PIL import Image, ImageDraw
from safetensors.torch import load_file
from training.small_runs import small_dino

from nuwa_lip_diffusers import NuwaLipInpaintPipeline
from nuwa_lip_diffusers.cli import main
from nuwa_lip_diffusers.compositing.windows import Framing, plan_single
from nuwa_lip_diffusers.data import open_dataset
from nuwa_lip_diffusers.photos.geometry import box_around
from nuwa_lip_diffusers.training.subject import SubjectTask, cut_outs, task
from nuwa_lip_diffusers.training.subject.exercises import Studio
from nuwa_lip_diffusers.training.trainer import Trainer

CPU = torch.device("cpu")


@pytest.fixture
def discs(tmp_path):
    (folder := tmp_path / "discs").mkdir()
    for index, colour in enumerate(["navy", "green", "teal"]):
        mask = Image.new("1", (96, 80))
        ImageDraw.Draw(mask).circle((20 + 25 * index, 40), 24, 1)  # the frame cuts the first
        Image.composite(*(Image.new("RGB", mask.size, one) for one in ("red", colour)), mask).save(
            folder / f"{index}.png"
        )
        mask.save(folder / f"{index}.mask.png")
    return folder


@pytest.fixture
def train(discs, small_model, small_labellers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(task, "SCENES_A_VIEW", 2)
    command = ["train", "transformer", "--data", str(discs), "--model", str(small_model), "--tracker", "none"]
    return lambda options: main([*command, "--subject", "a disc", *options.split()])


def test_scenes_are_framed_as_the_pipeline_frames_a_hole_and_keep_no_old_background(discs):
    found, _ = cut_outs.cut_out(list(open_dataset(discs)), small_dino(), CPU)
    assert cut_outs.best_first(found, small_dino(), CPU)[-1].name == "0.png"
    window = plan_single(np.pad(np.ones((400, 400), bool), 300), Framing(256, close_up=0.125))
    studio = Studio(np.random.default_rng(0), found, "a disc", 0.125)
    around = []
    for _ in range(20):
        photo, hole, _, subject, _ = studio.scene(found[1], 128)
        assert box_around(hole, 0).longest / 128 == pytest.approx(400 / window.square.width, abs=0.01)
        assert hole[subject].all() and tuple(photo[64, 64]) == (255, 0, 0)
        around.append(photo[hole & ~subject].mean(0))
    assert np.std(around, axis=0).min() > 25
    assert {tuple(colour) for *colour, alpha in np.asarray(found[1].sprite).reshape(-1, 4) if alpha} == {(255, 0, 0)}


def test_a_photo_without_a_mask_is_outlined_by_the_selector_or_skipped(discs, monkeypatch):
    def select(photo, box, grow):
        if photo[0, 0, 2]:
            raise ValueError("no object was found there")
        return photo[..., 0] == 255

    monkeypatch.setattr(cut_outs, "Selector", lambda device: select)
    expected = np.asarray(Image.open(discs / "1.mask.png"))
    for index in 1, 2:
        (discs / f"{index}.mask.png").unlink()
    found, skipped = cut_outs.cut_out(list(open_dataset(discs)), small_dino(), CPU)
    assert [one.name for one in found] == ["0.png", "1.png"] and np.array_equal(found[1].mask, expected)
    assert skipped == {"2.png": "found no subject in 2.png"}


@pytest.mark.slow
def test_the_phrase_alone_calls_up_the_subject(train, monkeypatch):
    step, metrics = Trainer.step, []
    monkeypatch.setattr(Trainer, "step", lambda *inputs: metrics.append(step(*inputs)) or metrics[-1])
    assert train("-o out --max-steps 40 --save-every 40 --learning-rate 0.02") == 0
    first, last = (np.mean([(one["loss"], one["drift"]) for one in part], 0) for part in (metrics[:6], metrics[-6:]))
    assert metrics[0]["drift"] < 0.01  # the base model against itself, but for the slots that are left out
    assert last[0] < 0.6 * first[0] and last[1] < 0.3 * (first[0] - last[0])
    assert "“a disc”" in ModelCard.load("out/README.md").text
    assert Image.open("out.run/cut-outs.png").width > 3 * 224


@pytest.mark.slow
def test_the_likest_weights_are_kept_across_an_interruption(train, discs, monkeypatch, capsys):
    def weights(folder):
        return NuwaLipInpaintPipeline.from_pretrained(folder).transformer.state_dict()

    scores, lessons = iter([0.9, 0.2, 0.5, 0.4, 0.3]), SubjectTask.lessons
    monkeypatch.setattr(SubjectTask, "likeness", lambda *_: next(scores))
    monkeypatch.setattr(SubjectTask, "fill", lambda *_: {})
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(SubjectTask, "lessons", lambda *inputs: islice(lessons(*inputs), 2))
        train("-o out --max-steps 4 --save-every 1")
    second = load_file("out.run/checkpoint.safetensors")["averages/transformer.to_logits.weight"].clone()
    (discs / "0.mask.png").rename("aside.png")
    assert train("-o out --max-steps 4") == 1 and "masks_and_more_captions was" in capsys.readouterr().err
    Path("aside.png").rename(discs / "0.mask.png")
    assert train("-o out --max-steps 4 --save-every 1") == 0
    assert "from 0.900 to 0.500. These are the weights of step 2" in capsys.readouterr().out
    assert torch.equal(weights("out")["to_logits.weight"], second)

    scores = iter([0.0, 1.0])
    assert train("-o calm --max-steps 4") == 0
    resumed = load_file("out.run/checkpoint.safetensors")["averages/transformer.to_logits.weight"]
    assert torch.equal(weights("calm")["to_logits.weight"], resumed) and not torch.equal(resumed, second)


def test_too_many_photos_are_refused(train, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(task, "MOST_PHOTOS", 2)
    assert train("-o out") == 1
    assert "at most 2 photos" in capsys.readouterr().err and not list(tmp_path.glob("out*"))
