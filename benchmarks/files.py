"""Time what surrounds a fill, each beside a baseline: saving a PNG, starting the command, and a folder run.

python benchmarks/files.py PHOTO...    real photos, such as those that photographs.txt lists
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path

import numpy as np
import torch
from harness import HEIGHT, WIDTH, Row, in_turn, print_table, seconds, twelve_megapixels
from PIL import Image

from nuwa_lip_diffusers import Photo, cli
from nuwa_lip_diffusers.models.devices import best_device
from nuwa_lip_diffusers.pipeline.loading import load_pipeline

EXAMPLES = Path(__file__).parents[1] / "examples"
PROMPT = "a blue sky"
PNG_TIME, PNG_SIZE = 0.6 / 2.45, 1.15  # of Pillow's, which took 2.45 s where the target of 0.6 s was set
START_ALLOWANCE = 1.0  # seconds
# What any pipeline of diffusers with a CLIP text encoder has to import.
LIBRARY_CLASSES = "from diffusers import DiffusionPipeline; from transformers import CLIPTextModel"


def png_rows(photos: Sequence[Path], folder: Path) -> Iterator[Row]:
    ours, pillows = folder / "ours.png", folder / "pillows.png"
    times, sizes = [], []
    for pixels in map(twelve_megapixels, photos):
        save = seconds(partial(Photo(pixels, "RGB").save, ours))
        times.append((save, seconds(partial(Image.fromarray(pixels).save, pillows), repeats=1, warm_up=False)))
        sizes.append((ours.stat().st_size / 1e6, pillows.stat().st_size / 1e6))
    mean, baseline = np.mean(times, axis=0)
    yield Row(f"Saving 12 MP as PNG, mean of {len(photos)}", mean, "s", "Pillow's", baseline, PNG_TIME)
    size, baseline = max(sizes, key=lambda pair: pair[0] / pair[1])
    yield Row("The PNG that grows most", size, "MB", "Pillow's", baseline, PNG_SIZE)


def start_rows(folder: Path, rounds: int) -> Iterator[Row]:
    def python(code: str, *arguments: str | Path) -> Callable[[], object]:
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # an installed package has its bytecode
        command = [sys.executable, "-c", code, *arguments]
        return partial(subprocess.run, command, env=environment, check=True, stdout=subprocess.DEVNULL)

    inputs = EXAMPLES / "photo.jpg", EXAMPLES / "mask.png", PROMPT
    script = "from nuwa_lip_diffusers.cli import main; raise SystemExit(main())"
    command = python(script, "inpaint", *inputs, "--seed", "0", "-o", folder / "result.png")
    pipe = load_pipeline()
    pipe.set_progress_bar_config(disable=True)
    fill = seconds(lambda: pipe(*inputs, generator=torch.Generator().manual_seed(0)), repeats=rounds)
    command()
    whole, imports, classes = in_turn([command, python("import torch, diffusers"), python(LIBRARY_CLASSES)], rounds)
    job, floor = "`nuwa-lip inpaint`, a new process", imports + fill
    yield Row(job, whole, "s", "`import torch, diffusers` and the fill", floor, 1 + START_ALLOWANCE / floor)
    yield Row(job, whole, "s", "importing `DiffusionPipeline` and `CLIPTextModel`, and the fill", classes + fill, None)


def folder_row(photos: Sequence[Path], folder: Path, count: int = 12) -> Row:
    """A removal of 300 x 300 pixels in each JPEG, in the command's batches of four."""
    inputs, mask = folder / "photos", folder / "mask.png"
    inputs.mkdir()
    paths = [inputs / f"{number:02}.jpg" for number in range(count)]
    for number, path in enumerate(paths):
        Image.fromarray(twelve_megapixels(photos[number % len(photos)])).save(path, quality=92)
    hole = Image.new("L", (WIDTH, HEIGHT))
    hole.paste(255, (1800, 1300, 2100, 1600))
    hole.save(mask)

    def command() -> None:
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()) as errors:
            status = cli.main(["inpaint", str(inputs), str(mask), "-o", str(folder / "out"), "--seed", "0", "--redo"])
        if status:
            raise RuntimeError(errors.getvalue())

    def one_step_at_a_time() -> None:
        pipe = load_pipeline()
        pipe.set_progress_bar_config(disable=True)
        for first in range(0, count, 4):
            batch = paths[first : first + 4]
            generators = [torch.Generator().manual_seed(0) for _ in batch]
            for result in pipe(batch, mask, generator=generators, output_type="photo").images:
                result.save(folder / "result.png")

    overlapped, plain = in_turn([command, one_step_at_a_time], 1)
    return Row(f"A folder of {count} photos of 12 MP", overlapped, "s", "one step at a time", plain, 1.0)


def measure(photos: Sequence[Path], rounds: int = 3, folder_run: bool = True) -> Iterator[Row]:
    """The rows, each as soon as it is measured. `print` one for a line of Markdown."""
    with tempfile.TemporaryDirectory() as name:
        yield from png_rows(photos, Path(name))
        yield from start_rows(Path(name), rounds)
        if folder_run:
            yield folder_row(photos, Path(name))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path, nargs="+", metavar="PHOTO")
    parser.add_argument("--rounds", type=int, default=3, help="of starting the command (default: 3)")
    arguments = parser.parse_args()
    return print_table(measure(arguments.photos, arguments.rounds), best_device())


if __name__ == "__main__":
    raise SystemExit(main())
