"""Runs from the starter of 0.2.0. A real checkpoint of it takes 240 MB, so these have its shape and its settings."""

import json
import shutil

import pytest
import torch
from huggingface_hub import ModelCard
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from training.small_runs import write_photos

from nuwa_lip_diffusers import STARTER, MPS2SModel, NuwaLipInpaintPipeline
from nuwa_lip_diffusers.cli import main
from nuwa_lip_diffusers.training import format_one, recipes
from nuwa_lip_diffusers.training.transformer import TransformerTask

pytestmark = pytest.mark.slow
FIRST_STARTER = "3bf0aee59a204edc"  # as 0.2.0 wrote it into its checkpoints
load = NuwaLipInpaintPipeline.from_pretrained


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(TransformerTask, "fill", lambda task, batch: {})  # sample sheets would take most of the time
    monkeypatch.setattr(recipes, "RECIPES", format_one.PRESETS)
    write_photos(tmp_path / "photos", 1)
    config = MPS2SModel.load_config(STARTER, subfolder="transformer")
    load(STARTER, transformer=MPS2SModel.from_config(config, feed_forward_dim=512)).save_pretrained("narrow")
    command = "train transformer --data photos -o out --max-steps 1 --batch-size 1 --tracker none"
    return lambda options="": main(f"{command} {options}".split())


def pass_off_as_released(start):
    path = "out.run/checkpoint.safetensors"
    with safe_open(path, "pt") as file:
        progress = json.loads(file.metadata()["progress"])
    progress["settings"]["start"] = start
    progress.pop("first_format", None)
    progress["settings"].pop("photo_contents", None)
    save_file(load_file(path), "old", {"format_version": "1", "progress": json.dumps(progress)})
    shutil.move("old", path)


def test_a_fine_tune_resumes_with_the_same_command(train, capsys):
    assert train("--model narrow") == 0
    shutil.move("out", "expected")
    pass_off_as_released("another model")
    assert train() == 1 and "another model" in capsys.readouterr().err

    pass_off_as_released(FIRST_STARTER)
    assert train("--max-steps 2 --resume") == 0 and "Resuming from step 1" in capsys.readouterr().out
    shutil.rmtree("out")
    assert train("--max-steps 2") == 0  # from a checkpoint that this release wrote
    found, expected = load("out"), load("expected")
    for name in "transformer", "text_encoder":  # one step of 2e-5 apart
        torch.testing.assert_close(*(getattr(side, name).state_dict() for side in (found, expected)), atol=1e-4, rtol=0)
    card = ModelCard.load("out/README.md")
    assert card.data.license_name == "non-commercial-research"
    assert "25,705 captioned photos" in card.text and "120,438" not in card.text


def test_an_unfinished_lora_is_told_how_to_go_on(train, capsys):
    assert train("--model narrow --lora-rank 1") == 0
    shutil.rmtree("out")
    pass_off_as_released(FIRST_STARTER)
    assert train("--lora-rank 1") == 1
    assert "git worktree add" in (error := capsys.readouterr().err) and "--model" in error
