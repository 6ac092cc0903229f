"""Remove the rocket from the example photo with the bundled starter, and write result.png."""

from pathlib import Path

import torch
from PIL import Image

from nuwa_lip_diffusers import STARTER, NuwaLipInpaintPipeline

here = Path(__file__).parent
pipe = NuwaLipInpaintPipeline.from_pretrained(STARTER)
photo, mask = Image.open(here / "photo.jpg"), Image.open(here / "mask.png")
pipe(photo, mask, generator=torch.Generator().manual_seed(0)).images[0].save("result.png")
