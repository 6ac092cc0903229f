"""Samples a second and peak memory of one training preset, with decoding, labelling and tokenising included.

    python benchmarks/training.py transformer starter

On a CUDA GPU the exit status tells whether the preset meets its target. The weights are fresh, and without `--data` the
photos are noise. Give real ones for `transformer starter`: how many CLIP has to name depends on them.
"""

import argparse
import os
import resource
import sys
import tempfile
import time
import weakref
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from PIL import Image
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

from nuwa_lip_diffusers import STARTER, DFVQGANModel, MPS2SModel, NuwaLipInpaintPipeline
from nuwa_lip_diffusers.data import open_dataset
from nuwa_lip_diffusers.training import choose_recipe, start_transformer, start_vqgan
from nuwa_lip_diffusers.training.feed import Cursor, Feed
from nuwa_lip_diffusers.training.lessons import ROUND
from nuwa_lip_diffusers.training.lineage import Lineage
from nuwa_lip_diffusers.training.samples import Batch, Sampler
from nuwa_lip_diffusers.training.selection import Selection
from nuwa_lip_diffusers.training.trainer import Trainer, new_accelerator
from nuwa_lip_diffusers.training.transformer import TransformerTask

# Samples a second: when the starter was made, on which card, and the target.
STARTER_SPEEDS = {"vqgan": (262, "H200", 393), "transformer": (2060, "H100", 2500)}
MEMORY_TARGET_GB = 80


def parse_arguments(on_cuda: bool) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=["vqgan", "transformer"])
    parser.add_argument("preset", choices=["fine-tune", "starter", "paper"])
    parser.add_argument("--data")
    parser.add_argument("--steps", type=int, default=96 if on_cuda else 4)
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--lora-rank", type=int)
    parser.add_argument("--mixed-precision", choices=["no", "bf16", "fp16"])
    parser.add_argument("--workers", type=int, default=min(12, (os.cpu_count() or 1) - 1) if on_cuda else 0)
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=on_cuda)
    parser.add_argument("--estimate", action="store_true", help="trace the memory of `transformer paper`; run nothing")
    arguments = parser.parse_args()
    if arguments.estimate and (on_cuda or (arguments.kind, arguments.preset) != ("transformer", "paper")):
        parser.error("--estimate is for `transformer paper` on a machine without a GPU")
    return arguments


def write_photos(folder: Path) -> Path:
    rng = np.random.default_rng(0)
    folder.mkdir()
    for index in range(64):
        Image.fromarray(rng.integers(256, size=(68, 80, 3), dtype=np.uint8)).resize((320, 272)).save(
            folder / f"{index}.webp", quality=66
        )
        (folder / f"{index}.txt").write_text("a dog runs through a field of flowers")
    return folder


def measure(arguments: argparse.Namespace, scratch: Path) -> float:
    """Samples a second. A step is one pass here, since further passes need no more memory."""
    changes = {"max_steps": arguments.steps, "batch_size": arguments.batch_size, "lora_rank": arguments.lora_rank}
    accelerator = new_accelerator(arguments.mixed_precision)
    device, is_paper = accelerator.device, arguments.preset == "paper"
    recipe = replace(choose_recipe(arguments.kind, arguments.preset, device.type == "cpu", **changes), accumulation=1)
    if arguments.kind == "vqgan":
        task = start_vqgan(recipe, arguments.preset)
    else:
        if is_paper:
            DFVQGANModel().save_pretrained(scratch / "vqvae")
        task = start_transformer(recipe, arguments.preset, vqvae=str(scratch / "vqvae") if is_paper else None)
    data = open_dataset(arguments.data or write_photos(scratch / "photos"))
    feed = Feed(data, (), Sampler(recipe, task.side, task.tokenize))
    photos = Selection.of(data, None)
    task.begin(photos, feed.sampler(photos.examples[:4], 0)[0], device)
    trainer = Trainer(task, accelerator, checkpointing=is_paper, compiled=arguments.compile)
    lessons = task.lessons(feed, Cursor(), 0, device, arguments.workers)

    def step() -> torch.Tensor:
        with accelerator.autocast():
            batches = next(lessons).batches
        return trainer.step(*batches)["loss"]

    for trainer.steps_done in (0, arguments.steps - 1):  # warm up both ends of the run: the critic joins half way
        step().item()
    # What the workers prepared meanwhile would flatter the figure, and so would a round that is labelled already.
    for _ in range((2 * arguments.workers // ROUND + 1) * ROUND * recipe.reuse - 2 if device.type == "cuda" else 0):
        step()
    trainer.steps_done, started = 0, time.perf_counter()
    losses = [step() for _ in range(arguments.steps)]
    print(f"{arguments.steps} steps of {recipe.batch_size}, last loss {losses[-1].item():.3f}")
    return arguments.steps * recipe.batch_size / (time.perf_counter() - started)


class PeakBytes(TorchDispatchMode):
    """Counts the storage of every operation's results for as long as it lives."""

    def __init__(self) -> None:
        super().__init__()
        self.alive: dict[int, int] = {}
        self.peak = 0

    def count(self, tensor: Any) -> None:
        if isinstance(tensor, torch.Tensor) and id(storage := tensor.untyped_storage()) not in self.alive:
            self.alive[id(storage)] = storage.nbytes()
            weakref.finalize(storage, self.alive.pop, id(storage))
            self.peak = max(self.peak, sum(self.alive.values()))

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = operation(*args, **kwargs or {})
        for result in results if isinstance(results, tuple | list) else [results]:
            self.count(result)
        return results


def estimate_paper_memory() -> float:
    """Peak GB of live tensors in a step of the paper's transformer, traced on tensors that have no storage."""
    recipe, accelerator = choose_recipe("transformer", "paper", accumulation=2), new_accelerator("bf16")
    tokenizer, count = CLIPTokenizer.from_pretrained(STARTER, subfolder="tokenizer"), 2 * recipe.batch_size
    with FakeTensorMode(allow_non_fake_inputs=True):
        pipeline = NuwaLipInpaintPipeline(DFVQGANModel(), MPS2SModel(), CLIPTextModel(CLIPTextConfig()), tokenizer)
        with mock.patch.object(torch.nn.Module, "to", lambda module, *_: module):  # fake weights cannot be moved
            trainer = Trainer(TransformerTask(pipeline, recipe, Lineage("", "")), accelerator, checkpointing=True)
        photos, text_ids = torch.ones(count, 256, 256, 3, dtype=torch.uint8), torch.ones(count, 77, dtype=torch.long)
        batch = Batch(photos, photos[..., 0].bool(), text_ids, text_ids[:, 0], text_ids[:, 0].bool())
        with PeakBytes() as counter:
            for tensor in (*trainer.network.parameters(), *pipeline.vqvae.parameters(), *trainer.averages.values()):
                counter.count(tensor)
            for _ in range(2):  # Adam's moments exist from the second step on
                trainer.step(batch)
    return counter.peak / 1e9


def main() -> int:
    on_cuda = torch.cuda.is_available()
    arguments = parse_arguments(on_cuda)
    if arguments.estimate:
        print(f"paper transformer: about {estimate_paper_memory():.1f} GB of tensors at the peak, without a device")
        return 0
    with tempfile.TemporaryDirectory() as scratch:
        speed = measure(arguments, Path(scratch))
    if not on_cuda:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
        print(f"{speed:.2f} samples a second, peak {peak:.1f} GB of process memory; the targets need a CUDA GPU")
        return 0
    peak = torch.cuda.max_memory_reserved() / 1e9
    print(f"{torch.cuda.get_device_name()}: {speed:.0f} samples a second, peak {peak:.1f} GB")
    if arguments.preset == "starter":
        first, card, target = STARTER_SPEEDS[arguments.kind]
        print(f"The starter was made at {first} on an {card}; the target is {target}")
        return int(speed < target)
    return int(peak > MEMORY_TARGET_GB)


if __name__ == "__main__":
    sys.exit(main())
