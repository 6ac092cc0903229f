"""Time the edits that people make most, each beside a baseline, and print a Markdown table with the targets.

python benchmarks/everyday.py PHOTOS    a folder of large photos, such as those that photographs.txt lists

A target in seconds holds for one machine only. Here each is a share of a baseline: what the target was of the
baseline's time, on the machine where it was set.
"""

import argparse
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import files
import numpy as np
import peers
import torch
from harness import (
    HEIGHT,
    WIDTH,
    Row,
    box_mask,
    in_turn,
    photos,
    print_table,
    published_size,
    seconds,
    twelve_megapixels,
)
from PIL import Image, ImageDraw
from speed import HOLE_CELLS, worst_case_seconds

from nuwa_lip_diffusers import NuwaLipInpaintPipeline
from nuwa_lip_diffusers.data import open_dataset
from nuwa_lip_diffusers.evaluation.cases import Protocol, read_cases
from nuwa_lip_diffusers.evaluation.methods import call_pipeline, patch_fill
from nuwa_lip_diffusers.pipeline.loading import load_pipeline

WHOLE, AUTHORS = "whole windows", "the authors' way"


def edit(pipe: NuwaLipInpaintPipeline, photo: Image.Image, mask: Image.Image, prompt: str = "", **options: int) -> None:
    pipe(photo, mask, prompt, generator=torch.Generator(pipe.device).manual_seed(0), **options)


def small_seconds(pipe: NuwaLipInpaintPipeline, cells_a_side: int, prompted: bool, **options: int) -> float:
    """The mean over four photos of 256 px, after a first call."""
    mask, on_gpu = box_mask(cells_a_side), pipe.device.type == "cuda"
    calls = [partial(edit, pipe, photo, mask, caption * prompted, **options) for photo, caption in photos()]
    return statistics.mean(seconds(call, 5 if on_gpu else 1, on_gpu or call is calls[0]) for call in calls)


def specks(count: int) -> Image.Image:
    """Of 5 to 13 pixels."""
    mask, rng = Image.new("1", (WIDTH, HEIGHT)), np.random.default_rng(count)
    for place in rng.random((count, 2)) * mask.size:
        ImageDraw.Draw(mask).circle(tuple(place), int(rng.integers(2, 7)), 1)
    return mask


def wire() -> Image.Image:
    """8 pixels thick, sagging from one side to the other."""
    mask = Image.new("1", (WIDTH, HEIGHT))
    points = [(WIDTH * along, HEIGHT * (0.2 + along - 0.7 * along**2)) for along in np.linspace(0, 1, 50)]
    ImageDraw.Draw(mask).line(points, 1, 8, "curve")
    return mask


def large_hole() -> Image.Image:
    return box_mask(8).resize((WIDTH, HEIGHT))


def cpu_rows(pipe: NuwaLipInpaintPipeline, large: Image.Image) -> Iterator[Row]:
    def against_whole(job: str, cells_a_side: int, prompted: bool, most: float) -> Row:
        ours, whole = (small_seconds(pipe, cells_a_side, prompted, **each) for each in ({}, {"window_size": 256}))
        return Row(job, ours, "s", WHOLE, whole, most)

    yield against_whole("A removal, 361 cells", 19, False, 0.5 / 1.2)
    yield against_whole("A removal, 16 cells", 4, False, 0.15 / 0.5)
    yield against_whole("An insertion, 16 cells", 4, True, 0.15 / 0.5)
    authors = peers.authors_seconds_a_token(pipe) * HOLE_CELLS
    yield Row("An insertion, 361 cells", small_seconds(pipe, 19, True), "s", AUTHORS, authors, 1 / 100)
    yield Row(
        "The same with `window_size=128`", small_seconds(pipe, 19, True, window_size=128), "s", AUTHORS, authors, None
    )

    dust, line = partial(edit, pipe, large, specks(60)), partial(edit, pipe, large, wire())
    whole = seconds(partial(dust, window_size=256), 1, False)
    yield Row("60 specks on 12 MP", seconds(dust), "s", WHOLE, whole, 2 / 17)
    many = seconds(partial(edit, pipe, large, specks(5000)), 1, False)
    yield Row("5,000 specks", many, "s", "60 in whole windows", whole, 10 / 17)
    yield Row(
        "A wire across 12 MP", seconds(line), "s", WHOLE, seconds(partial(line, window_size=256), 1, False), 4 / 56
    )
    remove = partial(edit, pipe, large, large_hole())
    ours, whole = in_turn([remove, partial(remove, window_size=256)], 1)
    yield Row("A removal of 1000 x 750 from 12 MP", ours, "s", WHOLE, whole, None)


def retouching_rows(pipe: NuwaLipInpaintPipeline, folder: Path, limit: int) -> Iterator[Row]:
    if (peer := patch_fill()) is None:
        print("| The retouching cases | not run: `gmic` is not installed | | |")
        return
    fills, times = (partial(call_pipeline, pipe), peer.fill), []
    for case in read_cases(open_dataset(str(folder)), Protocol(half="report", limit=limit, mode="retouching")):
        times.append(in_turn([partial(fill, case.photo, case.hole, "", case.seed) for fill in fills], 1))
    ours, theirs = np.mean(times, axis=0)
    yield Row(f"A retouching case, mean of {len(times)}", ours, "s", "G'MIC's", theirs, 1 / 3)


def gpu_rows(pipe: NuwaLipInpaintPipeline, large: Image.Image) -> Iterator[Row]:
    authors = peers.authors_seconds_a_token(pipe) * HOLE_CELLS
    yield Row("An insertion, 361 cells", small_seconds(pipe, 19, True), "s", AUTHORS, authors, 0.025 / 2.67)
    for job, prompt in ("A removal", ""), ("An insertion", "a dog"):
        time = seconds(partial(edit, pipe, large, large_hole(), prompt), repeats=5)
        yield Row(f"{job} of 1000 x 750 in 12 MP", time, "s", AUTHORS, authors, 0.08 / 2.67)
    published = published_size(pipe.device, pipe.transformer.dtype)
    authors = peers.authors_seconds_a_token(published) * HOLE_CELLS
    yield Row(
        "The published size, worst case, random weights", worst_case_seconds(published), "s", AUTHORS, authors, 0.01
    )


def measure(pipe: NuwaLipInpaintPipeline, folder: Path, limit: int) -> Iterator[Row]:
    largest = sorted(folder.glob("*.jpg"), key=lambda path: -path.stat().st_size)[:limit]
    large = Image.fromarray(twelve_megapixels(largest[0]))
    yield from gpu_rows(pipe, large) if pipe.device.type == "cuda" else cpu_rows(pipe, large)
    yield from retouching_rows(pipe, folder, limit)
    yield from files.measure(largest, folder_run=False)


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path, metavar="PHOTOS")
    parser.add_argument("--limit", type=int, default=3, help="photos to retouch, and to save (default: 3)")
    arguments = parser.parse_args()
    pipe = load_pipeline()
    pipe.set_progress_bar_config(disable=True)
    return print_table(measure(pipe, arguments.photos, arguments.limit), pipe.device)


if __name__ == "__main__":
    raise SystemExit(main())
