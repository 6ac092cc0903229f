"""Holes and prompts that are chosen together, smaller subjects, and the reuse of labelled batches."""

from collections import Counter
from itertools import count, islice

import numpy as np
import pytest
import torch
from PIL import Image
from training.small_runs import first_crops, new_task

from nuwa_lip_diffusers.data import Example
from nuwa_lip_diffusers.data.masks import box_mask
from nuwa_lip_diffusers.data.regions import Outline, pack_polygon
from nuwa_lip_diffusers.training import choose_recipe
from nuwa_lip_diffusers.training.feed import Cursor, Step
from nuwa_lip_diffusers.training.labellers import subject_scores
from nuwa_lip_diffusers.training.lessons import reused
from nuwa_lip_diffusers.training.nouns import MATERIALS, THINGS
from nuwa_lip_diffusers.training.pairing import Scene, Shows, choose_hole
from nuwa_lip_diffusers.training.samples import Batch, Sampler
from nuwa_lip_diffusers.training.shrinking import zoom_out

SUBJECT = np.pad(np.ones((12, 8), bool), ((6, 14), (16, 8)))


@pytest.mark.parametrize(
    ("caption", "is_object", "over"),
    [("a dog", True, 0.54), ("a dog runs on the beach", True, 0.34), ("sea", False, 0.16)],
)
def test_a_prompt_says_what_its_hole_hides(caption, is_object, over):
    rng, corner = np.random.default_rng(0), np.pad(np.ones((6, 6), bool), (26, 0))
    scene = Scene(SUBJECT, caption, is_object)
    hidden = [choose_hole(rng, scene, corner)[0][SUBJECT].all() for _ in range(600)]
    assert np.mean(hidden) == pytest.approx(over, abs=0.05)  # the shares of the starter's recipe
    for _ in range(300):
        hole, shows = choose_hole(rng, scene, box_mask(rng, (32, 32), rng.uniform(0.1, 0.9)))
        covered = hole[SUBJECT].mean()
        assert hole.any()
        assert {Shows.SUBJECT: covered > 0, Shows.MATERIAL: covered == 0, Shows.NOTHING: covered < 0.7}[shows]


def test_sorting_patches_finds_the_whole_subject_from_poor_seeds():
    torch.manual_seed(0)
    truth = torch.from_numpy(SUBJECT[::2, ::2])
    patches = torch.nn.functional.normalize(torch.eye(8)[truth.long()] + 0.1 * torch.randn(16, 16, 8), dim=-1)
    seeds = torch.zeros_like(truth)
    seeds[2:5, 7:10] = seeds[0] = True  # a corner of it, some background, and the border
    assert torch.equal(subject_scores(patches[None, None], seeds[None, None])[0, 0] > 0, truth)


def test_zooming_out_shows_the_subject_once_and_tears_nothing():
    for seed in range(20):
        sources = zoom_out(np.random.default_rng(seed), SUBJECT)
        assert 32 / 0.76 < sources.shape[1] <= 64 and np.abs(np.diff(sources)).max() == 1
        assert SUBJECT[np.ix_(*sources)].sum() == SUBJECT.sum()


def test_the_datas_own_outline_follows_every_crop_size_and_shrinking(small_model, tmp_path):
    photo = Image.new("RGB", (80, 64), "blue")
    photo.paste("red", (20, 22, 38, 44))
    photo.save(tmp_path / "photo.png")
    outline = Outline("apple", (80, 64), (pack_polygon([20, 22, 38, 22, 38, 44, 20, 44]),))
    task = new_task("transformer", small_model, batch_size=60, odd_photos=(0, 0, 0), smaller_subjects=0.5)
    examples = [Example.of("photo", ["a still life"], tmp_path / "photo.png", [outline])] * 60
    small, large = task.label(Sampler(task.recipe, task.side, task.tokenize)(examples, 0)[0])
    assert (small.tokens.shape, large.tokens.shape) == ((30, 4, 4), (30, 8, 8))
    prompts = Counter()
    for batch in small, large:
        assert torch.equal(batch.text_ids, task.tokenize([note.prompt for note in batch.notes]))
        for red, hole, note in zip(batch.photos[..., 0] > 200, batch.mask, batch.notes, strict=True):
            prompts[note.prompt] += 1
            assert hole[red].any() if "apple" in note.prompt else not hole[red].all()
    assert prompts["an apple"] > prompts["a red apple"] > 5 and prompts[""] > 5
    sizes = (large.photos[..., 0] > 128).sum((1, 2))
    assert 5 < (sizes < 0.8 * 18 * 22 / 4).sum() < 25  # no crop alone makes it so small


def test_photos_without_captions_get_clips_words(small_model, small_photos):
    task = new_task("transformer", small_model, batch_size=20, colour_words=0.0)
    crops = first_crops(task, small_photos, 20)
    uncaptioned = crops._replace(notes=[type(note)(note.number) for note in crops.notes])
    prompts = [note.prompt for batch in task.label(uncaptioned) for note in batch.notes]
    assert {""} < set(prompts) <= {"", *THINGS, *MATERIALS}


@pytest.mark.parametrize("preset", ["fine-tune", "starter", "paper"])
def test_one_of_several_captions_is_drawn(small_photos, preset):
    example = Example.of("photo", ["one", "two", "three"], small_photos / "00.png")
    batch, _ = Sampler(choose_recipe("transformer", preset), 8, None)([example] * 30, 0)
    assert {note.prompt for note in batch.notes} - {""} == {"one", "two", "three"}


def test_each_batch_is_labelled_once_used_three_times_and_resumed_anywhere():
    labelled = []

    def lessons(cursor, done):
        steps = (Step(Batch(n, None, None, 0, None), {}, Cursor(drawn=n + 1)) for n in count(cursor.drawn))
        return reused(steps, lambda batch: labelled.append(batch.photos) or [batch], 3, cursor, done)

    whole = list(islice(lessons(Cursor(), 0), 72))
    assert labelled == list(range(24))
    assert Counter(lesson.batches[0].photos for lesson in whole) == dict.fromkeys(range(24), 3)
    assert len({(lesson.batches[0].photos, lesson.batches[0].seed) for lesson in whole}) == 72
    for done, lesson in enumerate(whole[:50], 1):
        assert list(islice(lessons(lesson.cursor, done), 20)) == whole[done : done + 20]
