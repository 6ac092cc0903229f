"""Which holes reach the model, and at what size."""

import numpy as np
import pytest
from scenes import photo, seeded

from nuwa_lip_diffusers import Photo
from nuwa_lip_diffusers.pipeline.planning import EditPlanner
from nuwa_lip_diffusers.pipeline.wording import Prompting

DEFAULTS = {"window_size": None, "margin": None, "strength": 1, "paste_back": True, "detail": True}


def square(length, side):
    hole = np.zeros((side, side), bool)
    hole[side // 2 - length // 2 :, side // 2 - length // 2 :][:length, :length] = True
    return hole


def planned(length, prompt="", side=800, small_window=128, **options):
    """The model's side, and each window's in the photo."""
    prompting = Prompting(close_up=0.125, small_window=small_window, backgrounds="sky")
    plan = EditPlanner(256, prompting, **DEFAULTS | {"single_window": False} | options)
    edit = plan(Photo(photo(0, side), "RGB"), square(length, side), prompt)
    return edit.side, [window.square.width for windows in edit.rounds for window in windows]


@pytest.mark.parametrize(
    ("length", "prompt", "side", "expected"),
    [
        (8, "", 800, (128, [])),
        (80, "", 800, (128, [128])),
        (300, "", 800, (128, [600])),
        (600, "", 800, (256, [800])),
        (8, "sky", 800, (128, [128])),
        (120, "sky", 800, (256, [256])),
        (24, "a dog", 800, (128, [32])),
        (96, "a dog", 800, (256, [120])),
        (32, "a dog", 256, (128, [128])),
        (152, "a dog", 256, (256, [256])),
    ],
)
def test_only_a_removal_loses_resolution_to_a_small_window(length, prompt, side, expected):
    assert planned(length, prompt, side) == expected


def test_a_subject_in_two_strokes_stays_one_subject():
    hole = square(150, 256)
    hole[:, 118:138] = hole[:100] = hole[160:] = False
    plan = EditPlanner(256, Prompting(close_up=0.125, small_window=128), **DEFAULTS, single_window=False)
    [[window]] = plan(Photo(photo(0, 256), "RGB"), hole, "a dog").rounds
    assert window.core.width == 150


@pytest.mark.parametrize(
    "option",
    [
        {"window_size": 256},
        {"margin": 124},
        {"strength": 0.99},
        {"paste_back": False},
        {"detail": False},
        {"single_window": True},
    ],
)
def test_whoever_asks_for_the_models_own_work_gets_whole_windows(option):
    assert planned(8, **option) == (256, [256])


def test_small_windows_need_a_checkpoint_that_was_trained_on_them():
    assert planned(80, small_window=None) == (256, [256]) and planned(400, "a dog", window_size=128) == (128, [500])
    for small_window, size, message in (None, 128, "is 256, not"), (128, 192, "is 128 or 256"), (128, 128.0, "128.0"):
        with pytest.raises(ValueError, match=message):
            planned(80, small_window=small_window, window_size=size)


@pytest.mark.slow
def test_a_batch_of_both_sizes_and_a_speck_equals_its_single_calls(starter):
    image, holes = photo(0, 200) // 8 + 100, [square(56, 200), np.zeros((200, 200), bool), square(6, 200)]
    holes[1][:90, :112] = True
    prompts, options = ["", "a cat", ""], {"guidance_scale": 1, "top_k": 1, "output_type": "np"}
    sides = set()
    together = starter(
        image,
        holes,
        prompts,
        generator=[seeded(0) for _ in holes],
        callback_on_step_end=lambda *call: sides.add(call[3]["latents"].shape[-1]),
        **options,
    ).images
    assert sides == {16, 32}
    for hole, prompt, result in zip(holes, prompts, together, strict=True):
        [alone] = starter(image, hole, prompt, generator=seeded(0), **options).images
        assert np.abs(alone - result).max() < 3 / 255


def test_a_removal_from_a_gradient_runs_no_model_and_restores_it(starter):
    sky = (np.indices((400, 400)).sum(0)[..., None] * (0.05, 0.08, 0.02) + (80, 120, 200)).round().astype(np.uint8)
    hole, steps = square(150, 400), []
    hole[20:26, 20:26] = True
    options = {"output_type": "photo", "callback_on_step_end": lambda *call: steps.append(call)}
    for result in starter(sky * ~hole[..., None], hole, num_images_per_prompt=2, **options).images:
        assert np.abs(result.pixels - sky.astype(int)).max() <= 2 and not steps
