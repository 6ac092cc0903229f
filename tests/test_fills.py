"""What a call makes of its prompt, its strength and the photo around the hole."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scenes import mask, photo, seeded, tokens_of
from skimage import data

from nuwa_lip_diffusers import NuwaLipInpaintPipeline, extend_canvas
from nuwa_lip_diffusers.compositing import Intent
from nuwa_lip_diffusers.compositing.seams import Seam
from nuwa_lip_diffusers.evaluation.retouching import fine_detail
from nuwa_lip_diffusers.pipeline.jobs import SAMPLES_PER_BATCH
from nuwa_lip_diffusers.pipeline.wording import Prompting

EXAMPLES = Path(__file__).parents[1] / "examples"


def box(shape, rows, columns):
    hole = np.zeros(shape[:2], bool)
    hole[slice(*rows), slice(*columns)] = True
    return hole


def filled(pipeline, *arguments, **options):
    return pipeline(*arguments, generator=seeded(0), output_type="photo", **options).images[0].pixels


@pytest.mark.parametrize(
    ("prompt", "intent"),
    [
        (" \n", Intent.REMOVE),
        *((text, Intent.BACKGROUND) for text in ("grass", "A blue evening SKY.", "a field of flowers", "clouds, 8k")),
        *((text, Intent.SUBJECT) for text in ("a dog on the grass", "a sky blue car", "猫", "!")),
    ],
)
def test_the_first_noun_tells_a_subject_from_a_background(starter, prompt, intent):
    assert Prompting(**starter.config.prompting).intent(prompt) is intent


def test_unknown_words_are_named(starter, tiny, caplog):
    nothing = np.zeros((96, 96), bool)
    for pipeline, prompt in (starter, "Two butterflies & some cats"), (starter, ""), (tiny, "a spaceship"):
        pipeline(photo(), nothing, prompt)
    tuned = NuwaLipInpaintPipeline.from_pipe(starter)
    tuned.mark_fine_tuned(None)
    tuned(photo(), nothing, "a spaceship")
    assert not caplog.records
    starter(photo(), nothing, ["a red spaceship", "ein Hund"])
    assert ["'spaceship', and" in caplog.messages[0], "'hund'" in caplog.messages[1]] == [True, True]


@pytest.mark.slow
def test_only_a_subject_gets_a_close_up_and_only_if_the_checkpoint_says_so(tiny):
    image, hole = photo(0, 300), box((300, 300), (100, 140), (100, 140))
    tuned = NuwaLipInpaintPipeline.from_pipe(tiny, prompting={"close_up": 0.1, "backgrounds": "sky"})
    embeds = {"prompt_embeds": tiny.encode_prompt("a cat")}
    for ours, plain in [
        ({"prompt": "a cat"}, {"prompt": "a cat", "padding_mask_crop": 4}),
        (embeds, embeds | {"padding_mask_crop": 4}),
        ({"prompt": "the sky"}, {"prompt": "the sky"}),
        ({"prompt_embeds": tiny.encode_prompt("")}, {}),
    ]:
        options = {"num_candidates": 1, "output_type": "latent"}
        tokens = [
            one(image, hole, generator=seeded(0), **options, **call).images
            for one, call in ((tuned, ours), (tiny, plain))
        ]
        assert torch.equal(*tokens)
    assert tiny.config.prompting is tiny.config.connection_reach is None


@pytest.mark.slow
def test_a_background_takes_its_own_guidance_unless_one_is_given(tiny):
    prompting = {"backgrounds": "sky", "background_guidance": 2}
    tuned = NuwaLipInpaintPipeline.from_pipe(tiny, guidance_scale=9, prompting=prompting)
    options = {"generator": [seeded(0), seeded(0)], "output_type": "latent"}
    cat, sky = tuned(photo(), mask(), ["a cat", "the sky"], **options).images
    assert torch.equal(cat, tokens_of(tiny, guidance_scale=9)[0])
    assert torch.equal(sky, tokens_of(tiny, prompt="the sky", guidance_scale=2)[0])
    given = tokens_of(tuned, prompt="the sky", guidance_scale=9)
    assert torch.equal(given, tokens_of(tiny, prompt="the sky", guidance_scale=9)) and not torch.equal(given[0], sky)


@pytest.mark.slow
def test_the_fill_comes_steadily_closer_to_the_photo_as_strength_falls(tiny):
    hole = box((96, 96), (16, 80), (16, 80))
    own = tiny.vqvae.encode(
        torch.from_numpy(photo()).permute(2, 0, 1)[None] / 255 * 2 - 1, torch.from_numpy(hole)[None]
    )
    options = {"num_candidates": 1, "output_type": "latent"}
    drawn = [tiny(photo(), hole, "a", strength=s, generator=seeded(0), **options).images for s in (1, 0.8, 0.3, 0)]
    codes = [tiny.vqvae.quantizer(tokens) for tokens in drawn]
    distances = [float((each - own.latents).square().mean().detach()) for each in codes]
    assert distances == sorted(set(distances), reverse=True)
    errors = [np.abs(filled(tiny, photo(), hole, "a", strength=s) - photo().astype(int)).mean() for s in (0.2, 0.05, 0)]
    assert errors[0] > errors[1] > errors[2] == 0


def test_strength_is_the_same_alone_and_in_a_batch(tiny):
    options = {"strength": 0.7, "output_type": "latent"}
    together = tiny([photo(0), photo(1)], [mask(0), mask(1)], "a cat", generator=[seeded(0), seeded(1)], **options)
    assert torch.equal(together.images[1], tokens_of(tiny, 1, strength=0.7)[0])


@pytest.mark.slow
@pytest.mark.parametrize("many", ["num_images_per_prompt", "num_candidates"])
def test_many_samples_stay_within_the_batch_bound(tiny, many):
    sizes, options = [], {"num_candidates": 1, many: 2 * SAMPLES_PER_BATCH + 1}
    tokens = tokens_of(tiny, **options, callback_on_step_end=lambda *call: sizes.append(len(call[3]["latents"])))
    assert max(sizes) == SAMPLES_PER_BATCH and len(tokens) == options.get("num_images_per_prompt", 1)


@pytest.mark.slow
def test_the_best_of_many_candidates_does_not_depend_on_the_bound(tiny, monkeypatch):
    expected = [tokens_of(tiny, seed, num_candidates=5) for seed in range(3)]
    for module in "jobs", "painter":
        monkeypatch.setattr(f"nuwa_lip_diffusers.pipeline.{module}.SAMPLES_PER_BATCH", 2)
    assert all(torch.equal(tokens_of(tiny, seed, num_candidates=5), expected[seed]) for seed in range(3))


@pytest.mark.slow
@pytest.mark.parametrize("outpaint", [False, True])
def test_a_large_hole_gets_the_photos_detail_unless_that_is_switched_off(starter, outpaint):
    truth = np.tile(data.gravel(), (2, 2))[..., None]
    hole = box(truth.shape, (0, 1024), (824, 1024)) if outpaint else box(truth.shape, (300, 700), (300, 700))
    inputs = extend_canvas(truth[:, :824], right=200) if outpaint else (truth, hole)
    sharp, soft = (fine_detail(filled(starter, *inputs, detail=on), hole) for on in (True, False))
    assert soft < 0.75 * fine_detail(truth, hole) < sharp < 1.3 * fine_detail(truth, hole)


@pytest.mark.slow
def test_a_speck_on_a_sky_is_no_coloured_dot_even_before_the_seam(starter, monkeypatch):
    monkeypatch.setattr(Seam, "blend", lambda self, fill, keep_subject: fill)
    monkeypatch.setattr("nuwa_lip_diffusers.compositing.canvas.BAND", 0)
    sky = np.asarray(Image.open(EXAMPLES / "photo.jpg"))
    hole = box(sky.shape, (60, 68), (200, 208))
    everywhere = NuwaLipInpaintPipeline.from_pipe(starter, connection_reach=256)
    near, far = (
        np.abs(filled(one, sky, hole, detail=False) - sky.astype(int))[hole].mean() for one in (starter, everywhere)
    )
    assert near < 12 < far


@pytest.mark.slow
def test_a_word_draws_its_thing_and_no_word_leaves_a_page_white(starter):
    page, hole = np.full((400, 400, 3), 255, np.uint8), box((400, 400), (150, 250), (150, 250))
    assert np.array_equal(filled(starter, page, hole), page)
    red, green, _ = filled(starter, page, hole, "a red flower")[175:225, 175:225].mean((0, 1))
    assert red > green + 60
