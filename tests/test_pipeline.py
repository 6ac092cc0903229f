"""Calling the pipeline, our way and Stable Diffusion's."""

import copy
import inspect
import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from diffusers import StableDiffusionInpaintPipeline
from diffusers.pipelines.stable_diffusion.safety_checker import StableDiffusionSafetyChecker
from PIL import Image
from scenes import mask, photo, seeded, tokens_of
from skimage import data
from transformers import CLIPConfig, CLIPImageProcessorPil

from nuwa_lip_diffusers import STARTER, NuwaLipInpaintPipeline
from nuwa_lip_diffusers.hub.open_clip import load_open_clip
from nuwa_lip_diffusers.pipeline import stable_diffusion
from nuwa_lip_diffusers.pipeline.loading import load_pipeline, prepare_ranking
from nuwa_lip_diffusers.pipeline.prompts import tokenize
from nuwa_lip_diffusers.pipeline.ranking import clip_similarity


def test_output_types_agree_and_keep_the_photo(tiny):
    image, hole = photo(1), mask(1)
    pil, array, tensor = (
        tiny(Image.fromarray(image), hole, "a cat", generator=seeded(0), output_type=kind).images
        for kind in ("pil", "np", "pt")
    )
    result = np.asarray(pil[0])
    assert np.array_equal(result[~hole], image[~hole]) and (result[hole] != image[hole]).mean() > 0.9
    assert array.dtype == np.float32 and np.array_equal((array * 255).round(), result[None])
    assert torch.equal(tensor, torch.from_numpy(array).permute(0, 3, 1, 2))
    images, unsafe = tiny(image, hole, "a cat", generator=seeded(0), return_dict=False)
    assert np.array_equal(images[0], result) and unsafe is None


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "side"), [(0, 96), (1, 96), (2, 40), (3, 333)])
@pytest.mark.parametrize(
    "options", [{"output_type": "latent"}, {"output_type": "np"}, {"output_type": "np", "height": 50}]
)
def test_pixels_under_the_mask_change_nothing(tiny, seed, side, options):
    image, hole = photo(seed, side), mask(seed, side)
    other = np.where(hole[..., None], 255 - image, image)
    first, second = (tiny(each, hole, "a cat", generator=seeded(seed), **options).images for each in (image, other))
    assert np.array_equal(first, second)


@pytest.mark.slow
@pytest.mark.parametrize("guidance_scale", [1, 4])
def test_an_item_is_the_same_alone_and_in_a_batch(tiny, guidance_scale):
    prompts = ["a cat", "", "two dogs"]
    batch = tiny(
        [photo(seed) for seed in range(3)],
        [mask(seed) for seed in range(3)],
        prompts,
        guidance_scale=guidance_scale,
        num_images_per_prompt=2,
        generator=[seeded(seed) for seed in range(6)],
        output_type="latent",
    ).images
    for result, tokens in enumerate(batch):
        item = result // 2
        alone = tokens_of(tiny, item, prompts[item], guidance_scale=guidance_scale, generator=seeded(result))
        assert torch.equal(alone[0], tokens)
    assert batch.shape == (6, 12, 12) and not torch.equal(batch[0], batch[1])


@pytest.mark.slow
def test_results_that_take_several_rounds_are_the_same_alone_and_together(tiny):
    image, hole = np.tile(photo(), (1, 5, 1)), np.zeros((96, 480), bool)
    hole[40:44] = True
    together = tiny(image, hole, "a", num_images_per_prompt=2, generator=[seeded(0), seeded(1)], output_type="np")
    alone = tiny(image, hole, "a", generator=seeded(1), output_type="np")
    assert np.abs(together.images[1] - alone.images[0]).max() < 1.5 / 255


@pytest.mark.slow
def test_empty_and_full_masks(tiny):
    assert np.array_equal(tiny(photo(), np.zeros((96, 96), bool), "a cat").images[0], photo())
    assert tiny(photo(), np.zeros((96, 96), bool), "a cat", output_type="latent").images.shape == (1, 12, 12)
    first, second = (
        tiny(photo(seed), np.ones((96, 96), bool), "a cat", generator=seeded(0)).images[0] for seed in (0, 1)
    )
    assert np.array_equal(first, second) and np.std(first) > 10


@pytest.mark.slow
def test_each_sampling_argument_matters(tiny):
    base = {"guidance_scale": 3, "num_candidates": 1, "mask_grow": 20}
    changes = [{}, {"top_k": 2}, {"temperature": 3}, {"guidance_scale": 9}, {"negative_prompt": "a dog"}]
    changes += [{"prompt": "sky"}, {"generator": seeded(9)}, {"mask_grow": 0}]
    assert len({tokens_of(tiny, **base | change).numpy().tobytes() for change in changes}) == len(changes)


def test_embeddings_stand_in_for_prompts(tiny):
    options = {"guidance_scale": 3, "num_candidates": 1}
    embeds = {"prompt_embeds": tiny.encode_prompt("a cat"), "negative_prompt_embeds": tiny.encode_prompt("a dog")}
    assert torch.equal(
        tokens_of(tiny, prompt=None, **embeds, **options), tokens_of(tiny, negative_prompt="a dog", **options)
    )


def test_sizes(tiny):
    assert tiny(photo(), mask(), "a", height=40, width=64).images[0].size == (64, 40)
    mixed = tiny([photo(0, 50), photo(0, 120)], [mask(0, 50), mask(0, 120)], "a", output_type="np").images
    assert [array.shape for array in mixed] == [(50, 50, 3), (120, 120, 3)]


def test_a_long_prompt_says_what_was_cut(starter, caplog):
    assert torch.equal(starter.encode_prompt("cat " * 30 + "red dog"), starter.encode_prompt("cat " * 30))
    assert [record.levelno for record in caplog.records] == [logging.WARNING] and "'red dog'" in caplog.text


@pytest.mark.parametrize("prompt", ["一只猫", "قطة", "кошка 🐈", "", " \n", "\ud83d", "\x00"])
def test_prompts_in_any_script(starter, prompt):
    assert starter.encode_prompt(prompt).isfinite().all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"top_k": 0}, "top_k"),
        ({"temperature": -1}, "temperature"),
        ({"guidance_scale": float("nan")}, "guidance_scale"),
        ({"lookahead": 0}, "lookahead"),
        ({"num_images_per_prompt": 0}, "num_images_per_prompt"),
        ({"height": 2.5}, "height"),
        ({"output_type": "jpeg"}, "output_type"),
        ({"prompt": 7}, "must be text"),
        ({"prompt": []}, "empty"),
        ({"prompt": "a" * 100_001}, "limit"),
        ({"prompt": ["a", "b"], "negative_prompt": ["a"] * 3, "guidance_scale": 2}, "2 prompts, 3 negative prompts"),
        ({"generator": [seeded(0), seeded(1)]}, "2 generators"),
        ({"prompt_embeds": torch.zeros(1, 77, 128)}, "not both"),
        ({"prompt": None, "prompt_embeds": torch.zeros(1, 77, 5)}, "prompt_embeds must be"),
        ({"prompt": None, "prompt_embeds": torch.zeros(1, 77, 128), "num_candidates": 2}, "prompt as text"),
        ({"callback_on_step_end_tensor_inputs": ["noise"]}, "noise"),
        ({"strength": 1.5}, "strength"),
        *(({name: 1}, name) for name in sorted(stable_diffusion.UNSUPPORTED)),
    ],
)
def test_bad_arguments_are_named(tiny, arguments, message):
    with pytest.raises(ValueError, match=message):
        tokens_of(tiny, **arguments)


def test_a_misspelt_argument_is_a_type_error(tiny):
    with pytest.raises(TypeError, match="guidence_scale"):
        tokens_of(tiny, guidence_scale=3)


@pytest.mark.slow
def test_every_stable_diffusion_default_is_accepted(tiny, caplog):
    stable_diffusion._mention_once.cache_clear()
    parameters = inspect.signature(StableDiffusionInpaintPipeline.__call__).parameters.values()
    defaults = {
        parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty
    }
    call = defaults | {"prompt": "a cat", "image": photo(), "mask_image": mask(), "output_type": "latent"}
    for _ in range(2):
        assert torch.equal(tiny(**call | {"generator": seeded(0)}).images, tokens_of(tiny, guidance_scale=7.5))
    assert caplog.text.count("num_inference_steps has no effect") == 1


def test_a_call_that_starts_with_text_is_in_stable_diffusion_order(tiny):
    calls = [
        (("a cat", photo(), mask()), {}),
        ((["a cat"], photo()), {"mask_image": mask()}),
        (("a cat",), {"image": photo(), "mask_image": mask()}),
    ]
    for positional, named in calls:
        assert torch.equal(
            tiny(*positional, **named, generator=seeded(0), output_type="latent").images, tokens_of(tiny)
        )


def test_a_callback_watches(tiny):
    seen = []

    def watch(pipeline, step, timestep, tensors):
        seen.append((step, timestep, tensors["latents"]))
        return tensors

    tokens = tokens_of(tiny, num_candidates=1, callback_on_step_end=watch)
    steps, timesteps, latents = zip(*seen, strict=True)
    assert (
        steps == tuple(range(len(seen))) and sorted(timesteps, reverse=True) == list(timesteps) and timesteps[-1] == 0
    )
    assert torch.equal(latents[-1], tokens) and torch.equal(tokens, tokens_of(tiny, num_candidates=1))
    with pytest.raises(ValueError, match="only watch"):
        tokens_of(tiny, callback_on_step_end=lambda *call: {"latents": call[3]["latents"] + 1})


def test_a_callback_interrupts_one_call(tiny):
    steps, expected = [], tokens_of(tiny, 4)

    def stop(pipeline, step, timestep, tensors):
        steps.append(step)
        pipeline._interrupt = True

    assert not torch.equal(tokens_of(tiny, 4, callback_on_step_end=stop), expected)
    assert steps == [0] and torch.equal(tokens_of(tiny, 4), expected)


def test_progress_bar(tiny, capsys):
    pipeline = NuwaLipInpaintPipeline.from_pipe(tiny)
    tokens_of(pipeline)
    assert "100%" in capsys.readouterr().err
    pipeline.set_progress_bar_config(disable=True)
    tokens_of(pipeline)
    assert not capsys.readouterr().err


@pytest.mark.slow
def test_threads_do_not_disturb_each_other(tiny):
    def call(seed):
        stop = (lambda pipeline, *_: setattr(pipeline, "_interrupt", True)) if seed % 2 else None
        return tokens_of(tiny, seed, callback_on_step_end=stop)

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(call, range(8)))
    assert all(torch.equal(result, call(seed)) for seed, result in enumerate(results))


@pytest.mark.slow
@pytest.mark.parametrize(
    "weight",
    ["vqvae.quant_conv.bias", "vqvae.decoder_out.bias", "transformer.to_logits.bias", "clip.text_projection.weight"],
)
def test_non_finite_output_points_at_the_dtype(tiny, weight):
    pipeline = copy.deepcopy(tiny).to(torch.bfloat16)
    component, name = weight.split(".", 1)
    getattr(pipeline, component).get_parameter(name).data[0] = torch.inf
    with pytest.raises(FloatingPointError, match=f"{component}.*bfloat16.*float32"):
        tokens_of(pipeline)


@pytest.mark.parametrize("flagged", [False, True])
def test_safety_checker(tiny, flagged):
    checker = StableDiffusionSafetyChecker(CLIPConfig(**tiny.clip.config.to_diff_dict())).eval()
    checker.concept_embeds_weights.data.fill_(-2 if flagged else 2)  # thresholds that every cosine passes, or none
    pipeline = NuwaLipInpaintPipeline.from_pipe(tiny, safety_checker=checker, feature_extractor=CLIPImageProcessorPil())
    result = pipeline(photo(), mask(), "a cat")
    assert result.nsfw_content_detected == [flagged] and np.any(result.images[0]) != flagged


def test_ranking_keeps_the_best_candidate(tiny):
    call = {"image": photo(), "mask_image": mask(4), "prompt": "a cat", "paste_back": False, "output_type": "pt"}
    for seed in range(3):
        candidates = tiny(**call, num_candidates=1, num_images_per_prompt=3, generator=seeded(seed)).images
        ids = tokenize(tiny.tokenizer, ["a cat"], tiny.clip.config.text_config)
        best = clip_similarity(tiny.clip, ids, candidates[None] * 2 - 1).argmax()
        assert torch.equal(tiny(**call, num_candidates=3, generator=seeded(seed)).images[0], candidates[best])


@pytest.mark.slow
def test_real_clip_prefers_the_matching_caption(starter):
    clip, tokenizer = load_open_clip()
    pictures = [Image.fromarray(load()).resize((256, 256)) for load in (data.chelsea, data.coffee, data.astronaut)]
    pixels = torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2) / 127.5 - 1
    ids = tokenize(tokenizer, ["a cat", "a cup of coffee", "an astronaut"], clip.config.text_config)
    with torch.no_grad():
        scores = clip_similarity(clip, ids, pixels.expand(3, -1, -1, -1, -1))
    assert scores.argmax(0).tolist() == scores.argmax(1).tolist() == [0, 1, 2]

    with pytest.raises(ValueError, match="clip="):
        tokens_of(starter, num_candidates=2)
    ranked = NuwaLipInpaintPipeline.from_pretrained(STARTER, clip=clip, clip_tokenizer=tokenizer)
    for_a_command = load_pipeline(device="cpu")
    prepare_ranking(for_a_command, 2)
    assert torch.equal(tokens_of(for_a_command, num_candidates=2), tokens_of(ranked, num_candidates=2))
    candidates = tokens_of(starter, num_images_per_prompt=2)
    assert any(torch.equal(tokens_of(ranked, num_candidates=2)[0], tokens) for tokens in candidates)
