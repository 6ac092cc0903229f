"""Files that release 0.2.0 wrote, and what it computed from them. They never change: a new format gets a new folder."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from released.write import RUNS, outputs, run
from safetensors.torch import load_file

from nuwa_lip_diffusers import NuwaLipInpaintPipeline
from nuwa_lip_diffusers.training import Recipe, choose_recipe
from nuwa_lip_diffusers.training.format_one import as_in_format_one
from nuwa_lip_diffusers.training.trainer import Trainer

RELEASE = Path(__file__).parents[1] / "released" / "0.2.0"
EXPECTED = load_file(RELEASE / "expected.safetensors")
PRESETS_OF_0_3_0 = [
    json.loads(line) for line in (RELEASE.with_name("0.3.0") / "recipes.jsonl").read_text().splitlines()
]


@pytest.fixture
def pipeline():
    return NuwaLipInpaintPipeline.from_pretrained(RELEASE / "pipeline")


def test_the_pipeline_opens_whole(pipeline):
    for name, found in outputs(pipeline).items():
        torch.testing.assert_close(found, EXPECTED[name])
    assert (pipeline.config.guidance_scale, pipeline.config.top_k, pipeline.config.temperature) == (2.5, 5, 0.9)
    assert pipeline.config.card == {"license": "cc0-1.0", "summary": "Random weights."}


def test_its_card_counts_as_unedited(pipeline, tmp_path):
    pipeline.save_pretrained(shutil.copytree(RELEASE / "pipeline", tmp_path / "renamed"))
    assert "from_pretrained('renamed')" in (tmp_path / "renamed/README.md").read_text(encoding="utf-8")


def test_the_lora_gives_the_model_that_was_merged(pipeline):
    pipeline.load_lora_weights(RELEASE / "lora.safetensors")
    torch.testing.assert_close(outputs(pipeline)["logits"], EXPECTED["lora logits"])
    assert (EXPECTED["lora logits"] - EXPECTED["logits"]).abs().max() > 0.1


@pytest.mark.parametrize("name", RUNS)
def test_a_run_resumes_and_ends_as_it_would_have(name, tmp_path, monkeypatch):
    (tmp_path / "out.run").mkdir()
    stored = load_file(
        shutil.copy(RELEASE / f"{name}-checkpoint.safetensors", tmp_path / "out.run/checkpoint.safetensors")
    )
    step, states = Trainer.step, []
    monkeypatch.setattr(Trainer, "step", lambda trainer, batch: states.append(trainer.state()) or step(trainer, batch))
    losses = torch.tensor([loss for _, loss in run(name, RELEASE, tmp_path / "out")])

    assert len(states) == 2
    torch.testing.assert_close(states[0], stored, atol=0, rtol=0)
    # Muon rounds to bfloat16, and processors do that differently.
    expected = EXPECTED[f"{name} losses"]
    torch.testing.assert_close(losses.diff(), expected.diff(), atol=0, rtol=0.02)


@pytest.mark.parametrize("entry", PRESETS_OF_0_3_0, ids=lambda entry: " ".join(map(str, entry["asked"].values())))
def test_a_command_of_0_3_0_means_the_recipe_that_it_meant_then(entry):
    recipe = as_in_format_one(choose_recipe(**entry["asked"]))
    assert json.dumps(recipe.numbers()) == json.dumps(Recipe(**entry["recipe"]).numbers())
