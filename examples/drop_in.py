"""One inpainting function, written for Stable Diffusion, that runs with either pipeline.

python examples/drop_in.py                                                     # NÜWA-LIP
python examples/drop_in.py stable-diffusion-v1-5/stable-diffusion-inpainting   # Stable Diffusion
"""

import sys
from pathlib import Path

import torch
from diffusers import DiffusionPipeline, StableDiffusionInpaintPipeline
from PIL import Image

from nuwa_lip_diffusers import STARTER, NuwaLipInpaintPipeline


def inpaint(pipeline_class: type[DiffusionPipeline], checkpoint: str) -> Image.Image:
    device, dtype = ("cuda", torch.float16) if torch.cuda.is_available() else ("cpu", torch.float32)
    pipe = pipeline_class.from_pretrained(checkpoint, torch_dtype=dtype, safety_checker=None).to(device)
    pipe.enable_attention_slicing()
    return pipe(
        prompt="a blue evening sky",
        negative_prompt="a rocket",
        image=Image.open(Path(__file__).with_name("photo.jpg")),
        mask_image=Image.open(Path(__file__).with_name("mask.png")),
        num_inference_steps=20,
        guidance_scale=7.5,
        generator=torch.Generator(device).manual_seed(0),
    ).images[0]


if len(sys.argv) > 1:
    inpaint(StableDiffusionInpaintPipeline, sys.argv[1]).save("result.png")
else:
    inpaint(NuwaLipInpaintPipeline, STARTER).save("result.png")
