"""Fill the masked or selected part of a photo, or of each photo in a folder, to match a prompt."""

import argparse
import os
import random
import re
import sys
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .numbers import number
from .placement import add_placement_arguments
from .selecting import WAYS_TO_SELECT, Selection, add_selection_arguments
from .startup import import_pipeline

if TYPE_CHECKING:
    from .. import NuwaLipInpaintPipeline
    from ..photos import Photo
    from .folders import Fill
    from .tasks import Failures, FileTask, LoadedTask

SIDES = ("left", "top", "right", "bottom")
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl")
PHOTOS_WORTH_COMPILING = 200  # on a GPU, the kernels take some 5 s to compile and save some 25 ms a photo
PIPELINE_OPTIONS = (
    *("negative_prompt", "guidance_scale", "top_k", "temperature", "num_candidates"),
    *("padding_mask_crop", "window_size", "strength", "detail"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("image", type=Path, metavar="IMAGE", help="a photo, or a folder of photos")
    # With nargs="?", Python 3.11 would refuse a prompt that comes after an option.
    add(
        "mask", metavar="[MASK]", help="white where to repaint; or a folder of masks named as the photos"
    ).required = False
    add("prompt", metavar="[PROMPT]", help="what to put there; leave it out to remove what is there").required = False
    add("-o", "--output", required=True, metavar="OUT", help="the file to write, or the folder for a folder")
    add("--model", help="a pipeline's folder or Hub repo id (default: the bundled starter)")
    add_placement_arguments(parser)
    add("--seed", type=number(int, 0), help="the same seed gives the same result (default: a new one, printed)")
    add("--extend", type=_sides, default=(0, 0, 0, 0), metavar="PIXELS", help="outpaint: 64, or left=64,top=32")
    add("--mask-grow", type=number(int, 0), default=0, metavar="PIXELS", help="widen the hole")
    add("--invert-mask", action="store_true", help="repaint what the mask leaves black or transparent")
    add("--padding-mask-crop", type=number(int, 0), metavar="PIXELS", help="the margin of context around a hole")
    add(
        "--window-size",
        type=number(int, 1),
        metavar="PIXELS",
        help="the size at which the model sees every hole: 256, or 128 for a quick draft (default: to suit the hole)",
    )
    add(
        "--strength",
        type=number(float, 0, 1),
        metavar="X",
        help="below 1, lean towards what the photo holds under the mask; 0 returns the photo (default: 1)",
    )
    add("--no-detail", dest="detail", action="store_const", const=False, help="do not add the photo's own texture")
    add("--strip-metadata", action="store_true", help="keep only what colour needs: no date, place, camera or caption")
    add("--overwrite", action="store_true", help="let results replace their inputs and other files; implies --redo")
    add_selection_arguments(parser)

    add = parser.add_argument_group("sampling (defaults come with the model)").add_argument
    add("--negative-prompt", metavar="TEXT", help="what to steer away from")
    add("--guidance-scale", type=float, metavar="X", help="how strongly to follow the prompt; 1 is off")
    add("--top-k", type=number(int, 1), metavar="N", help="draw each token from the N likeliest")
    add("--temperature", type=float, metavar="X", help="lower is safer, higher more varied")
    add("--num-candidates", type=number(int, 1), metavar="N", help="draw N fills and keep CLIP's best")

    add = parser.add_argument_group("folders").add_argument
    add("--prompts", type=Path, metavar="FILE", help="a CSV or JSON Lines table of file_name and text")
    add(
        "--format",
        choices=("png", "tif", "webp", "jpg", "avif", "heic"),
        help="default: png, and tif for CMYK or floats",
    )
    add("--batch-size", type=number(int, 1), default=4, metavar="N", help="photos filled at once (default: 4)")
    add("--redo", action="store_true", help="fill finished photos again")


def run(arguments: argparse.Namespace) -> int:
    tasks, failures = _plan(arguments)
    seed = random.randrange(2**32) if arguments.seed is None else arguments.seed
    fill = _filler(arguments, seed, len(tasks))
    if failures and not arguments.image.is_dir():
        raise ValueError(failures[arguments.image])
    if _goes_into_folder(arguments):
        return _run_into_folder(tasks, failures, fill, arguments, seed)
    job = tasks[0].load()
    if job.remark:
        print(f"nuwa-lip: {job.remark}", file=sys.stderr)
    fill([job])[0].save(job.output)
    print(f"Wrote {job.output} (seed {seed})")
    return 0


def _goes_into_folder(arguments: argparse.Namespace) -> bool:
    return arguments.image.is_dir() or Path(arguments.output).is_dir() or arguments.output.endswith(("/", "\\"))


def _plan(arguments: argparse.Namespace) -> tuple[list["FileTask"], "Failures"]:
    """Everything that can be checked without reading a photo or loading the model."""
    from .tasks import Preparation, check_inputs_are_safe, plan_tasks

    images, output = arguments.image, Path(arguments.output)
    selection = Selection.of(arguments, inverted=arguments.invert_mask)
    masks, prompts = _mask_and_prompts(arguments, selects=selection is not None)
    inputs = [path for path in (images, masks, prompts) if isinstance(path, Path)]
    for path in inputs:
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist")
    into_folder = _goes_into_folder(arguments)
    nearest = next(path for path in (output.absolute(), *output.absolute().parents) if path.exists())
    if not nearest.is_dir() and (into_folder or not output.exists()):
        raise NotADirectoryError(f"{nearest} is a file, so results cannot go into it")
    if arguments.format and not into_folder:
        raise ValueError(f"--format is for folders; the name {output} already gives the format")
    if not os.access(nearest, os.W_OK):
        raise PermissionError(f"{nearest} is write-protected")
    preparation = Preparation(arguments.extend, arguments.mask_grow, arguments.invert_mask, arguments.strip_metadata)
    tasks, failures = plan_tasks(
        images, masks, prompts, output, preparation, into_folder=into_folder, suffix=arguments.format
    )
    if not arguments.overwrite:
        check_inputs_are_safe(tasks, output, inputs)
    if selection:
        selection.download()  # or every photo would fail for the same reason
    return [replace(task, selection=selection) for task in tasks], failures


def _mask_and_prompts(arguments: argparse.Namespace, selects: bool) -> tuple[Path | None, str | Path]:
    """The mask's path, and the prompt or the path of a table of prompts."""
    from ..photos import READABLE_SUFFIXES

    mask, prompt = arguments.mask, arguments.prompt
    needs_no_mask = selects or any(arguments.extend)
    if needs_no_mask and mask is not None and prompt is None:
        is_path = os.path.lexists(mask) or mask.endswith("/") or Path(mask).suffix.lower() in READABLE_SUFFIXES
        if not is_path or mask.lower().endswith(TABLE_SUFFIXES):
            mask, prompt = None, mask
    if mask and selects:
        raise ValueError(f"give a MASK or {WAYS_TO_SELECT}, not both")
    if not mask and not needs_no_mask:
        raise ValueError(f"give a MASK, or --extend to outpaint, or {WAYS_TO_SELECT}")
    if not (mask or selects) and arguments.invert_mask:
        raise ValueError("--invert-mask needs a MASK or a selection")
    if prompt and arguments.prompts:
        raise ValueError("give a PROMPT or --prompts, not both")
    if prompt and prompt.lower().endswith(TABLE_SUFFIXES):
        prompt = Path(prompt)
    return Path(mask) if mask else None, arguments.prompts or prompt or ""


def _pipeline_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name in PIPELINE_OPTIONS if (value := getattr(arguments, name)) is not None}


def _filler(arguments: argparse.Namespace, seed: int, photos: int) -> "Fill":
    """A function that fills a batch. It loads the model when first called, so bad files are reported at once."""

    @cache
    def pipeline() -> "NuwaLipInpaintPipeline":
        import_pipeline()
        from .. import NuwaLipInpaintPipeline
        from ..pipeline import loading

        pipe = loading.load_pipeline(arguments.model, arguments.device, arguments.dtype)
        if not isinstance(pipe, NuwaLipInpaintPipeline):
            raise ValueError(f"{arguments.model} is a {type(pipe).__name__}, not a NÜWA-LIP pipeline")
        loading.prepare_ranking(pipe, arguments.num_candidates)
        if photos < PHOTOS_WORTH_COMPILING:
            pipe.disable_fused_kernels()
        pipe.set_progress_bar_config(disable=arguments.image.is_dir() or None)  # None: only on a terminal
        return pipe

    def fill(jobs: list["LoadedTask"]) -> list["Photo"]:
        pipe = pipeline()
        import torch

        return pipe(
            [job.photo for job in jobs],
            [job.hole for job in jobs],
            [job.task.prompt for job in jobs],
            generator=[torch.Generator().manual_seed(seed) for _ in jobs],  # so that no result depends on its batch
            output_type="photo",
            **_pipeline_options(arguments),
        )[0]

    return fill


def _run_into_folder(
    tasks: list["FileTask"], failures: "Failures", fill: "Fill", arguments: argparse.Namespace, seed: int
) -> int:
    from tqdm import tqdm

    from ..files import remove_abandoned_drafts
    from .folders import FolderRun
    from .ledger import Ledger

    is_single, output = not arguments.image.is_dir(), Path(arguments.output)

    def fail(task: "FileTask", error: Exception) -> None:
        if is_single:
            raise error
        failures[task.image] = " ".join(str(error).split()) or type(error).__name__
        progress.update()

    remove_abandoned_drafts(output)
    settings = cache(partial(_settings_checksum, arguments))
    folder = FolderRun(Ledger(output), fill, fail, settings, seed, arguments.seed is not None, arguments.overwrite)
    redo = is_single or arguments.redo or arguments.overwrite
    pending = [task for task in tasks if redo or not folder.is_finished(task)]
    written = []
    with tqdm(total=len(pending), unit="photo", disable=is_single or not pending) as progress:
        for job in folder.write(pending, arguments.batch_size):
            if job.remark:
                progress.write(f"nuwa-lip: {job.task.image}: {job.remark}", sys.stderr)
            written.append(job.output)
            progress.update()
    if is_single:
        print(f"Wrote {written[0]} (seed {seed})")
        return 0
    skipped = len(tasks) - len(pending)
    print(f"Wrote {len(written)} to {output} (seed {seed}), skipped {skipped} finished, {len(failures)} failed")
    for photo, problem in sorted(failures.items()):
        print(f"nuwa-lip: failed: {photo}: {problem}", file=sys.stderr)
    return 1 if failures else 0


def _settings_checksum(arguments: argparse.Namespace) -> str:
    import_pipeline()
    from ..pipeline.loading import locate_model
    from .ledger import checksum, model_checksum

    return checksum(model_checksum(locate_model(arguments.model)), arguments.dtype, _pipeline_options(arguments))


def _sides(text: str) -> tuple[int, ...]:
    """Pixels for left, top, right and bottom."""
    parts = [part.strip().lower() for part in text.split(",")]
    if len(parts) in (1, 4) and all(part.isdecimal() for part in parts):
        return tuple(map(int, parts * (4 // len(parts))))
    matches = [re.fullmatch(rf"({'|'.join(SIDES)})\s*[=:]\s*(\d+)", part) for part in parts]
    amounts = {match[1]: int(match[2]) for match in matches if match}
    if len(amounts) != len(parts):
        raise argparse.ArgumentTypeError(f"expected 64, left=64,top=32 or LEFT,TOP,RIGHT,BOTTOM, not {text!r}")
    return tuple(amounts.get(side, 0) for side in SIDES)
