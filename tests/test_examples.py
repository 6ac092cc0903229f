import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from stand_in_hub import TOKEN
from tiny_stable_diffusion import tiny_stable_diffusion

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run_example(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    return run_example


@pytest.mark.parametrize("name", ["inpaint.py", "drop_in.py", "low_memory.py"])
def test_examples_fill_the_hole_and_nothing_else(run, name):
    run(name)
    changed = (np.asarray(Image.open("result.png")) != np.asarray(Image.open(EXAMPLES / "photo.jpg"))).any(-1)
    hole = np.asarray(Image.open(EXAMPLES / "mask.png").convert("L")) > 127
    assert changed[hole].mean() > 0.9 and not changed[~hole].any()


def test_the_drop_in_function_runs_stable_diffusion_too(run, letter_tokenizer, tmp_path):
    tiny_stable_diffusion(letter_tokenizer).save_pretrained(tmp_path / "sd")
    run("drop_in.py", tmp_path / "sd")
    assert np.std(Image.open("result.png")) > 0


def test_publishing(run, tiny_folder, hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    run("publish.py", tiny_folder, "someone/mine")
    repo = hub.repos["someone/mine"]
    assert repo.private and {"README.md", "model_index.json", "vqvae/config.json"} <= repo.files.keys()
