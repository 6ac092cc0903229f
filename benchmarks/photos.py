"""Measure what a photo's size and the detail stage cost, with the starter.

python benchmarks/photos.py size PHOTO      a 24 MP photo against a 0.24 MP one with the same hole
python benchmarks/photos.py detail PHOTO    a 1000 x 750 hole in 24 MP, with the detail stage and without
"""

import argparse
import multiprocessing
import resource
import statistics
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from harness import seconds
from PIL import Image

from nuwa_lip_diffusers.pipeline.loading import load_pipeline

SMALL, LARGE = (600, 400), (6000, 4000)
# Each case is a photo's size, its hole's size, and whether the detail stage runs. The first is the baseline.
CASES = {
    "size": {
        "0.24 MP": (SMALL, (150, 150), True),
        "24 MP, same pixels": (LARGE, (150, 150), True),
        "24 MP, same share": (LARGE, (1500, 1500), True),
    },
    "detail": {"detail=False": (LARGE, (1000, 750), False), "detail=True": (LARGE, (1000, 750), True)},
}
TARGET_RATIO, TARGET_EXTRA_SECONDS, TARGET_MEGABYTES = 1.5, 0.7, 400


def quiet_starter():
    pipe = load_pipeline()
    pipe.set_progress_bar_config(disable=True)
    return pipe


def prepared_call(pipe, path, size, hole, detail):
    """A call on the photo at `size`, with a centred hole."""
    photo, mask = Image.open(path).convert("RGB").resize(size, Image.Resampling.BICUBIC), Image.new("L", size)
    left, top = (size[0] - hole[0]) // 2, (size[1] - hole[1]) // 2
    mask.paste(255, (left, top, left + hole[0], top + hole[1]))
    return lambda: pipe(photo, mask, detail=detail, generator=torch.Generator().manual_seed(0))


def peak_megabytes(*case):
    """Of a fresh process that holds the model, the photo, the mask and the result."""
    prepared_call(quiet_starter(), *case)()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6  # Linux counts KiB


def measure(path, cases):
    """Each case's median seconds and peak megabytes."""
    memory = []
    for case in cases:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            memory.append(pool.submit(peak_megabytes, path, *case).result())
    pipe = quiet_starter()
    calls = [prepared_call(pipe, path, *case) for case in cases]
    rounds = [[seconds(call, repeats=1, warm_up=False) for call in calls] for _ in range(6)]  # in turn, to be fair
    return list(zip(map(statistics.median, zip(*rounds[1:], strict=True)), memory, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=CASES)
    parser.add_argument("photo", type=Path)
    arguments = parser.parse_args()
    cases, met = CASES[arguments.measure], True
    results = measure(arguments.photo, list(cases.values()))
    for name, (taken, memory) in zip(cases, results, strict=True):
        ratio, later, more = taken / results[0][0], taken - results[0][0], memory - results[0][1]
        print(f"{name:20} {taken:5.2f} s ({ratio:.2f}x, {later:+.2f} s)  {memory:5.0f} MB ({more:+.0f})")
        quick = ratio <= TARGET_RATIO if arguments.measure == "size" else later <= TARGET_EXTRA_SECONDS
        met &= quick and more <= TARGET_MEGABYTES
    print("Targets met." if met else "Targets MISSED.")
    return 0 if met else 1


if __name__ == "__main__":
    raise SystemExit(main())
