import json

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import CLIPModel, CLIPTokenizer

from nuwa_lip_diffusers.evaluation import scorers
from nuwa_lip_diffusers.models.lpips import LPIPS

CAPTIONS = ["a red barn", "<script>alert(1)</script> & {{ 7 * 7 }}", "a lake", "a lake", "snow", "a dog"]


@pytest.fixture(autouse=True)
def small_judges(monkeypatch, request):
    """Random weights in place of the two downloads."""

    def load_clip():
        folder, tokenizer = request.getfixturevalue("tiny_folder"), request.getfixturevalue("letter_tokenizer")
        return CLIPModel.from_pretrained(folder / "clip"), CLIPTokenizer.from_pretrained(tokenizer)

    def load_lpips():
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            return LPIPS(stages=((4,), (4,)))

    monkeypatch.setattr(scorers, "load_open_clip", load_clip)
    monkeypatch.setattr(scorers, "load_lpips", load_lpips)


@pytest.fixture
def photos(tmp_path):
    """Six smooth photos of 80 x 64, captioned in metadata.jsonl."""
    folder, rng = tmp_path / "photos", np.random.default_rng(0)
    folder.mkdir()
    for index in range(len(CAPTIONS)):
        Image.fromarray(rng.integers(256, size=(4, 5, 3), dtype=np.uint8)).resize((80, 64)).save(
            folder / f"{index}.png"
        )
    rows = [json.dumps({"file_name": f"{index}.png", "text": text}) for index, text in enumerate(CAPTIONS)]
    (folder / "metadata.jsonl").write_text("\n".join(rows))
    return folder
