"""Whether a fine-tune for one subject makes the starter draw it, and leaves its retouching as it was.

    python benchmarks/subjects.py DREAMBOOTH/dataset PHOTOGRAPHS -o scratch

DREAMBOOTH is a clone of github.com/google/dreambooth, and PHOTOGRAPHS are those of photographs.txt. A subject's last
photo is held out: training never opens it. Likeness is the mean cosine of DINOv2's class tokens between that photo and
a set of pictures. The gap runs from the starter's fills to the subject's other real photos.

Finished models and reports in the output folder are used again. The exit status tells whether every target is met.
"""

import argparse
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

from nuwa_lip_diffusers import STARTER, NuwaLipInpaintPipeline
from nuwa_lip_diffusers.data import open_dataset
from nuwa_lip_diffusers.evaluation import Protocol, evaluate, model_methods
from nuwa_lip_diffusers.evaluation.report import METRICS
from nuwa_lip_diffusers.photos.geometry import box_around
from nuwa_lip_diffusers.training.labellers import Dino
from nuwa_lip_diffusers.training.review import draw_sheet
from nuwa_lip_diffusers.training.subject.cut_outs import cut_out

SUBJECTS = {"can": "a beer can", "clock": "an alarm clock", "shiny_sneaker": "a shiny sneaker"}
PLACES = ("Aqua", "EveningGlow", "FallenLeaf", "Garden", "Wood", "aitzgorri")  # none was tuned on
WINDOW, HOLE = 640, 400  # pixels of a photograph, and the length of the hole in their middle
GAP_TARGET, MINUTES_TARGET = 0.5, 10
RETOUCHING_SCORES = ("detail_right", "lpips", "colour_error", "plain_error")
SHEET_SIDE = 256


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dreambooth", type=Path)
    parser.add_argument("photographs", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument(
        "--subject", nargs=2, action="append", metavar=("FOLDER", "PHRASE"), help="in place of the three"
    )
    parser.add_argument("--retouching", action=argparse.BooleanOptionalAction, default=True)
    return parser.parse_args()


def command(*words: object) -> None:
    subprocess.run([Path(sys.executable).with_name("nuwa-lip"), *map(str, words)], check=True)


def fine_tune(photos: list[Path], phrase: str, model: Path) -> bool:
    """Whether it took no longer than it should. A model that is there already is not timed."""
    if model.exists():
        return True
    (folder := model.with_name(f"{model.name}-photos")).mkdir(parents=True, exist_ok=True)
    for photo in photos:
        shutil.copy(photo, folder)
    started = time.perf_counter()
    command("train", "transformer", "--data", folder, "--subject", phrase, "-o", model)
    minutes = (time.perf_counter() - started) / 60
    print(f"{model.name}: {minutes:.1f} minutes on {torch.get_num_threads()} threads; the target is {MINUTES_TARGET}")
    return minutes <= MINUTES_TARGET


def fills(model: Path | str, phrase: str, photographs: Path) -> tuple[list[Image.Image], list[np.ndarray]]:
    """With the model's own defaults, in boxes and ellipses of three proportions: the pictures, and the holes' boxes."""
    pipeline = NuwaLipInpaintPipeline.from_pretrained(model)
    pipeline.set_progress_bar_config(disable=True)
    pictures, parts = [], []
    for index, place in enumerate(PLACES):
        photo = Image.open(photographs / f"{place}.jpg").convert("RGB")
        left, top = (photo.width - WINDOW) // 2, photo.height - WINDOW
        extent, mask = HOLE * np.array([(1, 1), (0.8, 1), (1, 0.8)][index % 3]), Image.new("1", (WINDOW, WINDOW))
        draw = ImageDraw.Draw(mask)
        (draw.rectangle, draw.ellipse)[index % 2]([*(WINDOW - extent) / 2, *(WINDOW + extent) / 2], 1)
        window, generator = photo.crop((left, top, left + WINDOW, top + WINDOW)), torch.Generator().manual_seed(index)
        pictures += pipeline(window, mask, phrase, generator=generator).images
        parts.append(np.array(pictures[-1])[box_around(np.asarray(mask), 0).slices])
    return pictures, parts


def real_parts(folder: Path, dino: Dino) -> list[np.ndarray]:
    """A square around the subject in each photo, which it fills about as a fill does its hole."""
    found, skipped = cut_out(list(open_dataset(folder)), dino, torch.device("cpu"))
    if skipped:
        raise ValueError(next(iter(skipped.values())))
    parts = []
    for one in found:
        box = box_around(one.mask, 0)
        x, y, half = (box.left + box.right) // 2, (box.top + box.bottom) // 2, round(0.6 * box.longest)
        parts.append(one.photo[max(0, y - half) : y + half, max(0, x - half) : x + half].copy())
    return parts


def closes_gap(folder: Path, phrase: str, model: Path, photographs: Path, dino: Dino) -> bool:
    *real, held_out = real_parts(folder, dino)
    (before, base_parts), (after, tuned_parts) = (fills(one, phrase, photographs) for one in (STARTER, model))
    rows = {"starter": before, "fine-tuned": after}
    small = {name: np.stack([one.resize((SHEET_SIDE, SHEET_SIDE)) for one in row]) for name, row in rows.items()}
    draw_sheet(small, [phrase] * len(PLACES)).save(sheet := model.with_suffix(".png"))

    [reference] = dino([torch.from_numpy(held_out)]).whole
    base, tuned, ceiling = (
        dino(list(map(torch.from_numpy, parts))).whole @ reference for parts in (base_parts, tuned_parts, real)
    )
    closed = (tuned - base.mean()) / (ceiling.mean() - base.mean())
    print(
        f"{folder.name}: likeness {base.mean():.3f} before, {tuned.mean():.3f} after, {ceiling.mean():.3f} real. "
        f"Gap closed: {closed.mean():.1%} (standard error {closed.std() / len(closed) ** 0.5:.0%}); "
        f"the target is {GAP_TARGET:.0%}. Look at {sheet}."
    )
    return bool(closed.mean() >= GAP_TARGET)


def keeps_retouching(models: list[Path], photographs: Path, output: Path) -> bool:
    """Whether each score is within the starter's 95% interval, or better."""
    methods = model_methods(["starter", *map(str, models)])
    report = evaluate(photographs, methods, output, Protocol(half="report", mode="retouching"), floor=False)
    print(report.to_markdown())
    _, base, *tuned = (result.metrics for result in report.results)
    return all(
        scores[name].value >= base[name].low if METRICS[name].better == "↑" else scores[name].value <= base[name].high
        for scores in tuned
        for name in RETOUCHING_SCORES
    )


def main() -> int:
    arguments, dino, met, models = parse_arguments(), Dino(), [], []
    for name, phrase in arguments.subject or SUBJECTS.items():
        folder, model = arguments.dreambooth / name, arguments.output / name
        met.append(fine_tune(sorted(folder.glob("*.jpg"))[:-1], phrase, model))
        met.append(closes_gap(folder, phrase, model, arguments.photographs, dino))
        models.append(model)
    if arguments.retouching:
        met.append(keeps_retouching(models, arguments.photographs, arguments.output / "retouching"))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
