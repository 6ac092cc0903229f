"""What the speed and memory benchmarks share: inputs, random-weight pipelines at full size, a clock and a table."""

import platform
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from skimage import data
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

from nuwa_lip_diffusers import STARTER, DFVQGANModel, MPS2SModel, NuwaLipInpaintPipeline
from nuwa_lip_diffusers.photos import read_photo

WIDTH, HEIGHT = 4000, 3000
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


class Row(NamedTuple):
    job: str
    value: float
    unit: str
    baseline_name: str
    baseline: float
    most: float | None  # the target for `ratio`

    @property
    def ratio(self) -> float:
        return self.value / self.baseline

    @property
    def met(self) -> bool:
        return self.most is None or self.ratio <= self.most

    def __str__(self) -> str:
        """Four cells of Markdown: the job, the measurement, the baseline and the target."""
        target = "" if self.most is None else f"at most {self.most:.3g}x: {'met' if self.met else 'SHORT'}"
        baseline = f"{self.ratio:.3g}x {self.baseline_name} ({self.baseline:.3g} {self.unit})"
        return f"| {self.job} | {self.value:.3g} {self.unit} | {baseline} | {target} |"


def twelve_megapixels(path: Path) -> np.ndarray:
    """Cut or mirrored to size: scaling would change how well it compresses."""
    pixels = read_photo(path).to_rgb()[:HEIGHT, :WIDTH]
    return np.pad(pixels, ((0, HEIGHT - pixels.shape[0]), (0, WIDTH - pixels.shape[1]), (0, 0)), "reflect")


def in_turn(jobs: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """Each job's median seconds. They alternate, so that a slow spell of the machine falls on all."""
    times = [[seconds(job, repeats=1, warm_up=False) for job in jobs] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def print_table(rows: Iterable[Row], device: torch.device) -> int:
    """Each row as soon as it is measured. Returns the exit status: 1 if any falls short."""
    print(f"{hardware(device)}\n\n| | Measured | Baseline | Target |\n|---|---|---|---|")
    met = True
    for row in rows:
        print(row, flush=True)
        met &= row.met
    return 0 if met else 1
