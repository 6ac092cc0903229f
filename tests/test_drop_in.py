"""The lines that Stable Diffusion inpainting scripts are made of, with the class and the checkpoint changed."""

import copy

import numpy as np
import pytest
import torch
from diffusers import AutoPipelineForInpainting, DDIMScheduler, DPMSolverMultistepScheduler
from diffusers.utils import load_image, make_image_grid
from PIL import Image
from scenes import photo, seeded, tokens_of
from tiny_stable_diffusion import tiny_stable_diffusion

from nuwa_lip_diffusers import NuwaLipInpaintPipeline
from nuwa_lip_diffusers.pipeline import stable_diffusion

HOLE = np.zeros((96, 96), bool)
HOLE[24:64, 30:70] = True


@pytest.fixture
def pipe(tiny_folder):
    stable_diffusion._mention_once.cache_clear()
    return NuwaLipInpaintPipeline.from_pretrained(tiny_folder)


@pytest.fixture
def inputs():
    return {"image": load_image(Image.fromarray(photo())), "mask_image": load_image(Image.fromarray(HOLE))}


@pytest.mark.parametrize(
    "options",
    [
        {"negative_prompt": "blurry, deformed"},
        {"strength": 0.6},
        {"strength": 0.99, "num_inference_steps": 20, "guidance_scale": 8.0},
        {"strength": 0.75, "padding_mask_crop": 32},
        {"guidance_scale": 2.5},
    ],
)
def test_a_guides_calls(tiny_folder, inputs, options):
    pipe = AutoPipelineForInpainting.from_pretrained(tiny_folder, torch_dtype=torch.float32, variant="fp16")
    pipe.enable_xformers_memory_efficient_attention()
    result = pipe("a boat", **inputs, generator=seeded(92), **options).images[0]
    assert np.array_equal(np.not_equal(result, photo()).any(axis=2) | HOLE, HOLE) and result != inputs["image"]
    assert make_image_grid([*inputs.values(), result], rows=1, cols=3).size == (288, 96)


def test_blurring_a_mask_and_overlaying_the_photo(pipe, inputs):
    blurred = pipe.mask_processor.blur(inputs["mask_image"], blur_factor=3)
    result = pipe(prompt="a boat", image=inputs["image"], mask_image=blurred).images[0]
    changed = np.not_equal(result, photo()).any(axis=2)
    assert changed[HOLE].mean() > 0.9 and changed[~HOLE].mean() < 0.05
    overlaid = np.asarray(pipe.image_processor.apply_overlay(inputs["mask_image"], inputs["image"], result))
    assert np.array_equal(overlaid, np.where(HOLE[..., None], result, photo()))


@pytest.mark.parametrize("further", [(1, True, "a dog"), (3, True, None), (2, False)])
def test_encode_prompt_gives_stable_diffusions_pair(pipe, letter_tokenizer, further):
    ours, theirs = (one.encode_prompt("a", "cpu", *further) for one in (pipe, tiny_stable_diffusion(letter_tokenizer)))
    assert [part is None or len(part) for part in ours] == [part is None or len(part) for part in theirs]


def test_that_pair_stands_in_for_the_prompts(pipe):
    positive, negative = pipe.encode_prompt("a cat", pipe.device, 1, True, "a dog", lora_scale=None, clip_skip=None)
    options = {"guidance_scale": 3, "num_candidates": 1}
    embedded = tokens_of(pipe, prompt=None, prompt_embeds=positive, negative_prompt_embeds=negative, **options)
    assert torch.equal(embedded, tokens_of(pipe, negative_prompt="a dog", **options))
    with pytest.raises(ValueError, match="clip_skip"):
        pipe.encode_prompt("a cat", pipe.device, 1, True, clip_skip=2)


def test_what_only_tunes_diffusion_is_mentioned_once_and_changes_nothing(pipe, tiny, caplog, tmp_path):
    for scheduler in DDIMScheduler, DPMSolverMultistepScheduler:
        pipe.scheduler = scheduler.from_config(pipe.scheduler.config)
        pipe.vae.enable_tiling()
        pipe.enable_vae_slicing()
        pipe.enable_freeu(s1=0.9, s2=0.2, b1=1.2, b2=1.4)
    assert caplog.text.count("has no effect") == 4 and isinstance(pipe.scheduler, DPMSolverMultistepScheduler)
    assert torch.equal(tokens_of(copy.deepcopy(pipe)), tokens_of(tiny))
    pipe.save_pretrained(tmp_path)
    assert "scheduler" not in (tmp_path / "model_index.json").read_text()


def test_errors_name_our_counterparts(pipe):
    with pytest.raises(AttributeError, match=r"pipe\.transformer"):
        pipe.unet = torch.compile(pipe.unet)
    with pytest.raises(AttributeError, match=r"pipe\.vqvae"):
        pipe.vae.decode(None)
    with pytest.raises(AttributeError, match=r"pipe\.vqvae"):
        pipe.vae = torch.nn.Identity()
    assert not hasattr(pipe, "unet")


def test_moving_and_casting_says_nothing_of_float32_modules(pipe, caplog):
    assert pipe.to("cpu", torch.bfloat16).transformer.dtype == torch.bfloat16
    assert "float32" not in caplog.text
