"""Inpaint with as little memory as the machine allows: python examples/low_memory.py [MODEL]"""

import sys
from pathlib import Path

import torch

from nuwa_lip_diffusers import STARTER, NuwaLipInpaintPipeline

model = sys.argv[1] if len(sys.argv) > 1 else STARTER
# Half precision, no ranking CLIP, and no guidance, which would double the cache.
dtype = torch.float16 if torch.accelerator.is_available() else torch.bfloat16
pipe = NuwaLipInpaintPipeline.from_pretrained(model, dtype=dtype, clip=None)
if torch.accelerator.is_available():
    pipe.enable_sequential_cpu_offload()  # one layer on the GPU at a time

here = Path(__file__).parent
pipe(here / "photo.jpg", here / "mask.png", "a blue evening sky", guidance_scale=1).images[0].save("result.png")
