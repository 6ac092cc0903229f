from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch
from PIL import Image

from nuwa_lip_diffusers.data import Example, PhotoDataset, open_dataset
from nuwa_lip_diffusers.training import choose_recipe, feed
from nuwa_lip_diffusers.training.colours import with_colour_word
from nuwa_lip_diffusers.training.feed import Cursor, Feed, choose_held_out
from nuwa_lip_diffusers.training.samples import Sampler


def sampler(tokenize=None, preset="fine-tune", **changes):
    return Sampler(choose_recipe("transformer", preset, **changes), 32, tokenize)


@pytest.mark.parametrize("shards", [1, 3, 19])
def test_each_pass_has_every_photo_once_and_resumes_anywhere(shards, monkeypatch):
    monkeypatch.setattr(feed, "SHUFFLE_BUFFER", 5)
    examples = [Example(str(index), "", b"") for index in range(40)]
    source = Feed(PhotoDataset([examples[start::shards] for start in range(shards)]), {"7"}, sampler())
    drawn = list(islice(source._examples(Cursor()), 3 * 39))
    passes = [tuple(example.name for example, _ in drawn[start : start + 39]) for start in (0, 39, 78)]
    assert len(set(passes)) == 3
    assert all(sorted(map(int, names)) == [index for index in range(40) if index != 7] for names in passes)
    for place, (_, cursor) in enumerate(drawn[:80], 1):
        assert list(islice(source._examples(cursor), 20)) == drawn[place : place + 20]


def test_workers_change_nothing(small_photos):
    source = Feed(open_dataset(small_photos), (), sampler())
    for alone, helped in islice(zip(source.steps(Cursor()), source.steps(Cursor(), workers=2), strict=True), 7):
        assert all(map(torch.equal, alone.batch[:5], helped.batch[:5]))
        assert (alone.skipped, tuple(alone.cursor)) == (helped.skipped, tuple(helped.cursor))


def test_holding_everything_out_is_an_error(small_photos):
    data = open_dataset(small_photos)
    with pytest.raises(ValueError, match="no photos left"):
        next(Feed(data, {example.name for example in data}, sampler()).steps(Cursor()))


def test_a_tenth_is_held_out_in_any_order():
    examples = [Example(str(index), "", b"") for index in range(3000)]
    assert [len(choose_held_out(examples[:count], 10)) for count in (9, 45, 3000)] == [0, 4, 256]
    assert choose_held_out(examples, 10) == choose_held_out(examples[::-1], 10)


def test_the_paper_recipe_draws_several_boxes_and_drops_some_captions(small_photos):
    def mark_empty(captions):
        return torch.tensor([not caption for caption in captions])

    batch, _ = sampler(mark_empty, "paper")([next(iter(open_dataset(small_photos)))] * 600, 0)
    assert batch.text_ids.float().mean() == pytest.approx(0.12, abs=0.04)
    is_one_box = (batch.mask == batch.mask.any(1, keepdim=True) & batch.mask.any(2, keepdim=True)).all(2).all(1)
    assert is_one_box.float().mean() < 0.01
    assert batch.mask.float().mean((1, 2)).quantile(torch.tensor([0.1, 0.9])).tolist() == pytest.approx(
        [0.52, 0.68], abs=0.03
    )
    assert max(Counter(photo.numpy().tobytes() for photo in batch.photos).values()) < 3


def test_fine_tuning_enlarges_no_crop(tmp_path):
    Image.fromarray(np.indices((32, 50)).sum(0) % 2 > 0).save(tmp_path / "checks.png")
    examples = list(open_dataset(tmp_path)) * 8
    for preset, sharp in ("fine-tune", True), ("starter", False):
        photos = sampler(preset=preset, odd_photos=(0, 0, 0))(examples, 0)[0].photos
        assert bool(((photos == 0) | (photos > 225)).all()) == sharp


@pytest.mark.parametrize(
    ("colour", "caption", "expected"),
    [
        ((255, 0, 0), "a rose", "a red rose"),
        ((255, 165, 0), "a cat", "an orange cat"),
        ((139, 69, 19), "an owl", "a brown owl"),
        ((255, 192, 203), "flowers", "pink flowers"),
        ((0, 0, 255), "", "blue"),
        ((128, 128, 128), "sky", "grey sky"),
        ((0, 128, 0), "a White dog", "a White dog"),
    ],
)
def test_colour_words_agree_with_css(colour, caption, expected):
    photo, mask = np.zeros((16, 16, 3), np.uint8), np.zeros((16, 16), bool)
    photo[:4], mask[:4] = colour, True
    assert with_colour_word(caption, photo, mask) == expected
