"""Time whole calls, from PIL to PIL, beside their peers, and print a Markdown table with the targets.

A GPU runs everything by default. A CPU runs the starter, and the rest on request.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import peers
import torch
from harness import box_mask, hardware, photos, published_size, seconds
from PIL import Image, ImageDraw
from torch import Tensor

from nuwa_lip_diffusers import MPS2SModel, NuwaLipInpaintPipeline
from nuwa_lip_diffusers.models import shrink_mask
from nuwa_lip_diffusers.models.devices import best_device
from nuwa_lip_diffusers.models.linear import packed_weights
from nuwa_lip_diffusers.pipeline.loading import load_pipeline
from nuwa_lip_diffusers.sampling import Draft, SamplingOptions, draw_noise, graphs_for
from nuwa_lip_diffusers.sampling.cuda.graphs import Replayer

HOLE_CELLS = 361
ON_GPU = best_device().type == "cuda"

Items = list[tuple[Image.Image, str]]  # photos with their prompts


def row(
    name: str, value: float, unit: str, note: str = "", most: float | None = None, least: float | None = None
) -> None:
    target = ""
    if most is not None:
        target = f"at most {most:g}: {'met' if value <= most else 'SHORT'}"
    if least is not None:
        target = f"at least {least:g}: {'met' if value >= least else 'SHORT'}"
    print(f"| {name} | {value:.{3 if value < 1000 else 4}g} {unit} | {note} | {target} |", flush=True)


def on_gpu(target: float) -> float | None:
    return target if ON_GPU else None


def strokes_mask() -> Image.Image:
    mask = Image.new("1", (256, 256))
    for ends in np.random.default_rng(0).integers(0, 256, (8, 4)).tolist():
        ImageDraw.Draw(mask).line(ends, fill=1, width=3)
    return mask


def batches(size: int) -> list[Items]:
    return [[scene] for scene in photos()] if size == 1 else [(photos() * size)[:size]]


def call(pipeline: NuwaLipInpaintPipeline, items: Items, mask: Image.Image, **options: int) -> None:
    images, prompts = zip(*items, strict=True)
    pipeline(list(images), mask, prompts, generator=torch.Generator(pipeline.device).manual_seed(0), **options)


def call_seconds(
    pipeline: NuwaLipInpaintPipeline, mask: Image.Image, batch: int = 1, scenes: int = 4, **options: int
) -> float:
    """The mean time for an image, over the photos."""
    calls = [partial(call, pipeline, items, mask, **options) for items in batches(batch)[:scenes]]
    repeats = 5 if ON_GPU else 3 if len(calls) == 4 else 1
    return statistics.mean(seconds(each, repeats, ON_GPU) for each in calls) / batch


@contextmanager
def after_each_advance(follow: Callable[[Draft, int], object]) -> Iterator[None]:
    """Call `follow(draft, passes)` whenever the sampler has queued some passes."""
    replay, advance = Replayer.advance, Draft.advance

    def replayed(replayer: Replayer, model: MPS2SModel, width: int, passes: int) -> None:
        replay(replayer, model, width, passes)
        follow(replayer.resident, passes)

    def advanced(draft: Draft, *arguments: Any, **options: Any) -> None:
        advance(draft, *arguments, **options)
        follow(draft, 1)

    with mock.patch.object(*((Replayer, "advance", replayed) if ON_GPU else (Draft, "advance", advanced))):
        yield


def record_pace(pipeline: NuwaLipInpaintPipeline, batch: int = 1, **options: int) -> tuple[float, list[list[Tensor]]]:
    """For the 361-cell hole: the mean number of passes in a call, and each call's cursors after each look."""
    counts, paces = [], []
    with after_each_advance(lambda draft, passes: (counts.append(passes), paces[-1].append(draft.cursor.clone()))):
        for items in batches(batch):
            paces.append([])
            call(pipeline, items, box_mask(), **options)
    return sum(counts) / len(paces), paces


def projected_seconds(pipeline: NuwaLipInpaintPipeline, paces: list[list[Tensor]]) -> float:
    """An image, in whole calls whose cursors are put where another model's stood, so that they run its passes."""
    batch = len(paces[0][0])

    def follow(items: Items, pace: list[Tensor]) -> None:
        cursors = iter(pace)
        with after_each_advance(lambda draft, _: draft.cursor.copy_(next(cursors))):
            call(pipeline, items, box_mask())

    calls = list(zip(batches(batch), paces, strict=True))[: None if ON_GPU else 1]
    return statistics.mean(seconds(partial(follow, *each), 5 if ON_GPU else 1, ON_GPU) for each in calls) / batch


def worst_case_seconds(pipeline: NuwaLipInpaintPipeline, batch: int = 1) -> float:
    """An image at `lookahead=1`, if no pass settles more than one hole cell. A wide one over known cells might."""
    holes = shrink_mask(torch.from_numpy(np.array(box_mask())), 8).flatten().nonzero()[:, 0].tolist()
    settled = 0

    def hold_back(draft: Draft, passes: int) -> None:
        nonlocal settled
        cursor = min(int(draft.cursor.min()), holes[min(settled + passes, HOLE_CELLS) - 1] + 1)
        draft.cursor.fill_(cursor)
        settled = bisect_left(holes, cursor) % HOLE_CELLS

    with after_each_advance(hold_back):
        return call_seconds(pipeline, box_mask(), batch, scenes=1, lookahead=1)


def pass_seconds(pipeline: NuwaLipInpaintPipeline, width: int) -> float:
    """One pass in the middle of the frame, drawing included, without guidance."""
    model, device = pipeline.transformer, pipeline.device
    tokens = torch.zeros(1, 32, 32, dtype=torch.long, device=device)
    pixels, hole = torch.zeros(1, 3, 256, 256, dtype=model.dtype, device=device), tokens == 0
    context = model.encode(tokens, hole, pixels, pipeline.encode_prompt("a").to(model.dtype))
    noise = draw_noise(hole, model.config.codebook_size, [None])
    draft = Draft.start(model, context, tokens, hole, noise, SamplingOptions(128, 1.0, 1.0))
    graphs, passes = graphs_for(model, pipeline.vqvae, True), 30 if ON_GPU else 1

    def run() -> None:
        draft.cursor.fill_(512)
        replayer.advance(model, width, passes) if replayer else draft.advance(model, width, 512 + width)

    with graphs.replayer(model, draft) if graphs else packed_weights(model) as replayer:
        return seconds(run, repeats=9) / passes


def report_passes(name: str, pipeline: NuwaLipInpaintPipeline, targets: dict[int, float | None]) -> None:
    floor = peers.floor_seconds_a_pass(pipeline)
    for width, most in targets.items():
        time = pass_seconds(pipeline, width)
        row(f"{name}: a pass of {width}", time * 1e3, "ms", f"the floor is {floor / time:.0%} of it", most=most)


def first_call_seconds(pipeline: NuwaLipInpaintPipeline) -> float:
    return seconds(partial(call, pipeline, batches(1)[0], box_mask()), 1, False)


def report_starter(pipeline: NuwaLipInpaintPipeline) -> float:
    row("Starter: the first call", first_call_seconds(pipeline), "s", "with an empty kernel cache" if ON_GPU else "")
    default = call_seconds(pipeline, box_mask())
    note = f"{record_pace(pipeline)[0]:.0f} passes, {pipeline.transformer.dtype}"
    row("Starter: 361 cells, default settings", default, "s", note, most=on_gpu(0.06))
    if not ON_GPU:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        row("Starter: the process's peak memory", peak / 1e9, "GB", most=1.5)
    authors = peers.authors_seconds_a_token(pipeline) * HOLE_CELLS
    row("Starter: the authors' way", authors, "s", "scaled from 7 tokens")
    row("Starter: speed-up", authors / default, "x", least=100)
    unguided = call_seconds(pipeline, box_mask(), guidance_scale=1)
    row("Starter: without guidance, like the authors' way", unguided, "s", f"{authors / unguided:.0f}x")
    row("Starter: lookahead 1", call_seconds(pipeline, box_mask(), scenes=2, lookahead=1), "s")
    row("Starter: batch 8, an image", call_seconds(pipeline, box_mask(), batch=8), "s")
    for name, mask in {"a small box": box_mask(4), "strokes": strokes_mask(), "the full frame": box_mask(32)}.items():
        cells = int(shrink_mask(torch.from_numpy(np.array(mask)), 8).sum())
        row(f"Starter: {name}", call_seconds(pipeline, mask, scenes=2), "s", f"{cells} cells")
    large = [(photo.resize((4000, 3000)), prompt) for photo, prompt in photos()[:1]]
    row("Starter: 12 MP", seconds(partial(call, pipeline, large, box_mask(8).resize((4000, 3000)))), "s")
    report_passes("Starter", pipeline, {1: None, 128: None})
    if ON_GPU:
        pipeline.disable_fused_kernels()
        row("Starter: without the fused kernels", call_seconds(pipeline, box_mask()), "s")
        row("Starter: the same at batch 8, an image", call_seconds(pipeline, box_mask(), batch=8), "s")
        pipeline.enable_fused_kernels()
    return default


def report_first_use() -> None:
    if ON_GPU:
        script = "import speed; print(speed.first_call_seconds(speed.load_pipeline()))"
        printed = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parent)
        row("Starter: the first call of a later process", float(printed), "s", "with the kernels cached")


def report_published(starter: NuwaLipInpaintPipeline) -> tuple[float, float | None]:
    """The projected time for one image, and for an image at batch 8."""
    pipeline = published_size(starter.device, starter.transformer.dtype)
    report_passes("Published size", pipeline, {1: on_gpu(1.0), 128: on_gpu(1.6)})
    worst = worst_case_seconds(pipeline)
    row("Published size: lookahead 1", worst, "s", f"random weights, {pipeline.transformer.dtype}", most=on_gpu(0.42))
    authors = peers.authors_seconds_a_token(pipeline) * HOLE_CELLS
    row("Published size: speed-up at lookahead 1", authors / worst, "x", f"over {authors:.0f} s", least=on_gpu(100))

    # Random weights say nothing about pass counts, so the starter's count is put on this model's clock.
    passes, paces = record_pace(starter, guidance_scale=1)
    projected = projected_seconds(pipeline, paces)
    row("Published size: projection", projected, "s", f"the starter's {passes:.0f} passes", most=on_gpu(0.15))
    if not ON_GPU:
        return projected, None
    row("Published size: batch 8, lookahead 1, an image", worst_case_seconds(pipeline, 8), "s")
    passes, paces = record_pace(starter, 8, guidance_scale=1)
    batched = projected_seconds(pipeline, paces)
    row("Published size: projection at batch 8, an image", batched, "s", f"the starter's {passes:.0f} passes")
    return projected, batched


def report_stable_diffusion(name: str, single: float, batched: float | None) -> None:
    device = best_device()
    pipeline = peers.stable_diffusion(device, torch.float16 if ON_GPU else torch.float32)
    for side in (512, 256):
        time = peers.stable_diffusion_seconds(pipeline, side, batch=1)
        note = f"it takes {time:.3g} s; random weights" + ("" if ON_GPU else ", scaled from 3 steps")
        row(f"{name} against Stable Diffusion 1.5, {side} px", time / single, "x", note, least=on_gpu(2))
    if ON_GPU and batched:
        time = peers.stable_diffusion_seconds(pipeline, 512, batch=8)
        row(f"{name} against it at batch 8, 512 px", time / batched, "x", f"it takes {time:.3g} s an image", least=4)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for option in ("--published", "--stable-diffusion"):
        parser.add_argument(option, action=argparse.BooleanOptionalAction, default=ON_GPU)
    arguments = parser.parse_args()

    print(f"{hardware(best_device())}\n\n| | Measured | Note | Target |\n|---|---|---|---|")
    starter = load_pipeline()
    starter.set_progress_bar_config(disable=True)
    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, TRITON_CACHE_DIR=empty):
        ours = "Starter", report_starter(starter), None
        report_first_use()
    if arguments.published:
        ours = "Projection", *report_published(starter)
    if arguments.stable_diffusion:
        report_stable_diffusion(*ours)


if __name__ == "__main__":
    main()
