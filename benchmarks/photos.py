"""Measure what a photo's size costs, and how well fills meet their photos, with the starter.

python benchmarks/photos.py size PHOTOS     a 24 MP photo against a 0.24 MP one with the same hole
python benchmarks/photos.py seams PHOTOS    the step across the mask's edge against the original's
"""

import argparse
import multiprocessing
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

from nuwa_lip_diffusers.photos import READABLE_SUFFIXES
from nuwa_lip_diffusers.pipeline.loading import load_pipeline

SMALL, LARGE = (600, 400), (6000, 4000)
TARGET_RATIO, TARGET_MEGABYTES = 1.5, 400


def quiet_starter():
    pipe = load_pipeline()
    pipe.set_progress_bar_config(disable=True)
    return pipe


def photo_and_mask(path, size, hole):
    """The photo at `size`, and a centred square hole of `hole` pixels a side."""
    mask = Image.new("L", size)
    left, top = (size[0] - hole) // 2, (size[1] - hole) // 2
    mask.paste(255, (left, top, left + hole, top + hole))
    return Image.open(path).convert("RGB").resize(size, Image.Resampling.BICUBIC), mask


def peak_megabytes(path, size, hole):
    """Of a fresh process that holds the model, the photo, the mask and the result."""
    quiet_starter()(*photo_and_mask(path, size, hole), "a photo")
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6  # Linux counts KiB


def measure_size(paths, arguments):
    cases = {"0.24 MP": (SMALL, 150), "24 MP, same pixels": (LARGE, 150), "24 MP, same share": (LARGE, 1500)}
    memory = {}
    for name, case in cases.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            memory[name] = pool.submit(peak_megabytes, paths[0], *case).result()
    pipe, seconds = quiet_starter(), {name: [] for name in cases}
    inputs = {name: photo_and_mask(paths[0], *case) for name, case in cases.items()}
    for _ in range(6):
        for name in cases:
            start = time.perf_counter()
            pipe(*inputs[name], "a photo")
            seconds[name].append(time.perf_counter() - start)
    met = True
    for name in cases:
        taken, base = (statistics.median(seconds[key][1:]) for key in (name, "0.24 MP"))
        extra = memory[name] - memory["0.24 MP"]
        print(f"{name:20} {taken:5.2f} s ({taken / base:.2f}x)  {memory[name]:5.0f} MB ({extra:+.0f})")
        met &= taken / base <= TARGET_RATIO and extra <= TARGET_MEGABYTES
    return met


def edge_step(image, hole):
    """The mean absolute difference between neighbours that lie on either side of the hole's edge."""
    pixels = np.asarray(image, np.float32)
    steps = [np.abs(np.diff(pixels, axis=axis))[np.diff(hole, axis=axis)] for axis in (0, 1)]
    return np.concatenate(steps).mean()


def random_mask(size, index):
    """A box or an ellipse, in turn, of a fifth to a half of each side."""
    random = np.random.default_rng(index)
    extent = random.uniform(0.2, 0.5, 2) * size
    corner = random.uniform(0.1, 0.9, 2) * (size - extent)
    mask = Image.new("1", size)
    draw = ImageDraw.Draw(mask)
    (draw.rectangle if index % 2 else draw.ellipse)([*corner, *(corner + extent)], fill=1)
    return mask


def gradients():
    random = np.random.default_rng(0)
    for width, height in [(256, 256), (400, 300), (1024, 768), (3000, 2000)] * 2:
        x, y = np.linspace(0, 1, width)[None, :, None], np.linspace(0, 1, height)[:, None, None]
        first, last, share = *random.uniform(0, 255, (2, 3)), random.random()
        yield Image.fromarray((first + (last - first) * (share * x + (1 - share) * y)).round().astype(np.uint8))


def measure_seams(paths, arguments):
    pipe, met, tiles = quiet_starter(), True, []
    photos = (Image.open(path).convert("RGB") for path in paths[:: max(1, len(paths) // arguments.count)])
    enlarged = (photo.resize((4 * photo.width, 4 * photo.height), Image.Resampling.BICUBIC) for photo in photos)
    for name, images in {"photos enlarged 4x": enlarged, "gradients": gradients()}.items():
        steps = []
        for index, image in enumerate(images):
            mask = random_mask(image.size, index)
            result = pipe(image, mask, "", generator=torch.Generator().manual_seed(index)).images[0]
            steps.append([edge_step(picture, np.asarray(mask)) for picture in (result, image)])
            tiles.append(result.resize((384, 384)))
        after, before = np.transpose(steps)
        ratio = after.mean() / before.mean()
        print(f"{name:20} {len(steps)} images: mean {ratio:.2f}x, worst {(after / before).max():.2f}x")
        met &= ratio <= TARGET_RATIO
    if arguments.sheet:
        sheet = Image.new("RGB", (5 * 384, -(-len(tiles) // 5) * 384))
        for index, tile in enumerate(tiles):
            sheet.paste(tile, (index % 5 * 384, index // 5 * 384))
        sheet.save(arguments.sheet)
    return met


def main():
    measures = {"size": measure_size, "seams": measure_seams}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("photos", type=Path, help="a folder of photos, searched with its subfolders")
    parser.add_argument("--count", type=int, default=36, help="about how many photos to use for seams")
    parser.add_argument("--sheet", type=Path, help="write the filled photos to this picture")
    arguments = parser.parse_args()
    paths = sorted(path for path in arguments.photos.rglob("*") if path.suffix.lower() in READABLE_SUFFIXES)
    if not paths:
        parser.error(f"{arguments.photos} holds no photos")
    met = measures[arguments.measure](paths, arguments)
    print("Targets met." if met else "Targets MISSED.")
    return 0 if met else 1


if __name__ == "__main__":
    raise SystemExit(main())
