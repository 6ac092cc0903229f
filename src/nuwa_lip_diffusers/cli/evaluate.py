"""Measure a model's picture quality on your photos, beside classical fills."""

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from .placement import add_placement_arguments

if TYPE_CHECKING:
    from ..evaluation import Method

SAMPLING_OPTIONS = {"guidance_scale": float, "top_k": int, "temperature": float, "num_candidates": int}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default="starter", help="a pipeline's folder or Hub repo id (default: starter)")
    add_report_arguments(parser)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--shuffled-captions", action="store_true", help="also fill with other photos' captions")
    mode.add_argument("--autoencoder", action="store_true", help="study the DF-VQGAN alone, as the paper does")
    mode.add_argument(
        "--retouching",
        dest="mode",
        action="store_const",
        const="retouching",
        help="removals on large photos, scored at full size",
    )
    mode.add_argument(
        "--insertion",
        dest="mode",
        action="store_const",
        const="insertion",
        help="everyday nouns on large photos, named by classifiers",
    )
    sampling = parser.add_argument_group("sampling (default: the model's own)")
    for name, kind in SAMPLING_OPTIONS.items():
        sampling.add_argument(f"--{name.replace('_', '-')}", type=kind, metavar="N")


def add_report_arguments(parser: argparse.ArgumentParser) -> None:
    """What `evaluate` and `compare` share."""
    add = parser.add_argument
    add("--data", required=True, help="what the trainer reads, or a folder with gt/ and mask/")
    add("-o", "--output", required=True, type=Path, metavar="REPORT", help="a folder; name it again to resume")
    add("--images", type=Path, metavar="FOLDER", help="the photos of a COCO caption file (default: found nearby)")
    add("--masks", choices=("coco", "flickr", "vg"), default="coco", help="mean hole: 31.5 (default), 48.3 or 14.6%%")
    add(
        "--shape",
        choices=("box", "free_form", "object"),
        help="holes of one shape only, or the boxes of the data's objects (default: box and free_form)",
    )
    add("--size", type=int, default=256, metavar="PX", help="the side of the photos (default: 256)")
    add("--seed", type=int, default=0, metavar="N", help="for masks and sampling (default: 0)")
    add("--half", choices=("tune", "report"), help="use every other photo: choose on one half, report on the other")
    add("--limit", type=int, metavar="N", help="use this many photos at most")
    add("--rows", type=int, default=24, metavar="N", help="cases shown on the page (default: 24)")
    add("--inception", type=Path, metavar="FILE", help="pt_inception-2015-12-05-6726825d.pth, which FID needs")
    add_placement_arguments(parser)
    parser.set_defaults(mode=None)


def run(arguments: argparse.Namespace) -> int:
    options = {name: getattr(arguments, name) for name in SAMPLING_OPTIONS if getattr(arguments, name) is not None}
    if arguments.autoencoder and options:
        raise ValueError("--autoencoder decodes the true tokens, so it takes no sampling options")

    from ..evaluation import autoencoder_methods, model_methods

    if arguments.autoencoder:
        return write_report(
            arguments, autoencoder_methods(arguments.model, arguments.device, arguments.dtype), floor=False
        )
    shuffled = arguments.shuffled_captions
    return write_report(
        arguments, model_methods([arguments.model], arguments.device, arguments.dtype, shuffled=shuffled, **options)
    )


def write_report(arguments: argparse.Namespace, methods: Iterable["Method"], floor: bool = True) -> int:
    from ..evaluation import Protocol, evaluate
    from ..evaluation.cases import PAPER_AREAS

    shapes = (arguments.shape,) if arguments.shape else Protocol.shapes
    area = PAPER_AREAS[arguments.masks]
    protocol = Protocol(
        arguments.size, area, shapes, arguments.seed, arguments.half, arguments.limit, arguments.mode or "captions"
    )
    extras = {name: getattr(arguments, name) for name in ("images", "inception", "device", "rows")}
    report = evaluate(arguments.data, methods, arguments.output, protocol, floor=floor, **extras)
    print(report.to_markdown())
    print(*report.notes(), f"Open {arguments.output / 'index.html'}", sep="\n", file=sys.stderr)
    return 0
