"""What selecting does around its models."""

import numpy as np
import pytest
import torch
import transformers
from stand_in_hub import Repo

from nuwa_lip_diffusers import Selector
from nuwa_lip_diffusers.selection.detector import choose_boxes, queries_for
from nuwa_lip_diffusers.selection.outlines import to_mask, without_specks


@pytest.mark.parametrize("size", [(1, 1), (37, 900), (256, 256), (3001, 1999)])
@pytest.mark.parametrize("centre", [(0, 0), (100, 180), (255, 250)])
def test_an_outline_is_enlarged_as_transformers_does(size, centre):
    y, x = np.ogrid[:256, :256]
    outline = (30.3 - np.hypot(x - centre[0], y - centre[1])).astype(np.float32)
    logits = torch.nn.functional.interpolate(torch.from_numpy(outline)[None, None], size[::-1], mode="bilinear")[0, 0]
    # Pillow averages where it shrinks, and torch samples, so they may differ on the very edge.
    sure = logits.abs().numpy() > (1e-3 if min(size) >= 256 else 1)
    tight = to_mask([outline], size, grow=False)
    assert np.array_equal(tight[sure], logits.numpy()[sure] > 0)
    assert to_mask([outline], size, grow=True)[tight].all()


def test_specks_go_and_real_parts_and_gaps_stay():
    clean = np.full((256, 256), -5, np.float32)
    clean[20:120, 20:120] = clean[200:230, 200:230] = 5
    clean[40:70, 40:70] = -5
    speckled = clean.copy()
    speckled[150:153, 10:13], speckled[100:103, 100:103] = 1, -1
    assert np.array_equal(without_specks(speckled) > 0, clean > 0)


@pytest.mark.parametrize(
    ("phrase", "forms"),
    [
        ("The  Dog", ["dog"]),
        ("all of the red cars", ["red cars", "red car"]),
        ("people", ["people", "person"]),
        ("benches", ["benches", "bench"]),
        ("puppies", ["puppies", "puppy"]),
        ("a bus", ["bus"]),
        ("an antelope on grass", ["antelope on grass"]),
    ],
)
def test_phrases_lose_their_article_and_gain_a_singular(phrase, forms):
    assert queries_for(phrase) == [f"a photo of a {form}" for form in forms]


def test_each_object_gets_one_box():
    left, right, again, group, faint = [0, 0, 4, 4], [6, 0, 9, 4], [0, 0, 4, 5], [0, 0, 9, 5], [0, 7, 2, 9]
    boxes, scores = np.array([faint, group, again, right, left], float), np.array([0.1, 0.3, 0.5, 0.4, 0.6])
    assert choose_boxes(boxes, scores).tolist() == [left, right]
    assert choose_boxes(boxes, scores / 10).tolist() == []


def test_weights_download_once_with_progress_and_only_when_needed(hub, capsys):
    for name in ("segmenter", "detector"):
        hub.repos[f"someone/{name}"] = Repo(private=False)
        hub.repos[f"someone/{name}"].commit({"config.json": b"{}", "model.safetensors": b"1", "model.bin": b"2"})
    transformers.logging.disable_progress_bar()  # as the commands do
    selector = Selector("someone/segmenter", "someone/detector")
    assert not selector.is_downloaded(text=False)
    selector.download(text=False)
    assert "100%" in capsys.readouterr().err
    assert not [path for path in hub.requests if "detector" in path or path.endswith(".bin")]
    hub.requests.clear()
    selector.download(text=False)
    assert (selector.is_downloaded(text=False), selector.is_downloaded(), hub.requests) == (True, False, [])
