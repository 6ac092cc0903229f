"""What the speed and memory benchmarks share: inputs, random-weight pipelines at full size, and a clock."""

import platform
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from skimage import data
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

from nuwa_lip_diffusers import STARTER, DFVQGANModel, MPS2SModel, NuwaLipInpaintPipeline

CAPTIONS = {"chelsea": "a ginger cat", "coffee": "a cup of coffee", "rocket": "a blue sky", "astronaut": "a flag"}


def photos(side: int = 256) -> list[tuple[Image.Image, str]]:
    """Four of scikit-image's sample photos with captions."""
    return [(Image.fromarray(getattr(data, name)()).resize((side, side)), text) for name, text in CAPTIONS.items()]


def box_mask(cells_a_side: int = 19, side: int = 256) -> Image.Image:
    """A centred square. The default, 361 cells, is the paper's mean mask."""
    cells = np.zeros((32, 32), bool)
    first = (32 - cells_a_side) // 2
    cells[first : first + cells_a_side, first : first + cells_a_side] = True
    return Image.fromarray(cells).resize((side, side))


def random_text_encoder(**sizes: int) -> tuple[CLIPTextModel, CLIPTokenizer]:
    """CLIP's 77 positions with the starter's vocabulary, so that nothing is downloaded."""
    tokenizer = CLIPTokenizer.from_pretrained(STARTER, subfolder="tokenizer", model_max_length=77)
    config = CLIPTextConfig(vocab_size=len(tokenizer), bos_token_id=4094, eos_token_id=4095, **sizes)
    return CLIPTextModel(config).eval(), tokenizer


def published_size(device: torch.device, dtype: torch.dtype) -> NuwaLipInpaintPipeline:
    """Random weights; one candidate and no guidance."""
    torch.manual_seed(0)
    with device:
        pipeline = NuwaLipInpaintPipeline(DFVQGANModel().eval(), MPS2SModel().eval(), *random_text_encoder())
    pipeline.set_progress_bar_config(disable=True)
    return pipeline.to(device, dtype)


def seconds(work: Callable[[], object], repeats: int = 3, warm_up: bool = True) -> float:
    """The median wall time."""
    times = []
    for _ in range(warm_up + repeats):
        start = time.perf_counter()
        work()
        if torch.accelerator.is_available():
            torch.accelerator.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm_up:])


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}"
    processor = torch.cpu.get_capabilities().get("cpu_name", platform.processor())
    return f"{processor}, {torch.get_num_threads()} threads, {device.type}, torch {torch.__version__}"
