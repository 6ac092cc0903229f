"""Write the mask of the objects that a phrase, a click or a box selects."""

import argparse
from pathlib import Path

from .selecting import WAYS_TO_SELECT, Selection, add_selection_arguments

LOSSLESS_SUFFIXES = (".png", ".tif", ".tiff")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("image", type=Path, metavar="PHOTO")
    add("-o", "--output", type=Path, required=True, metavar="MASK", help="a PNG or TIFF to write: white on the objects")
    add("--device", help="such as cpu or cuda:1 (default: the best one)")
    add_selection_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from ..photos import read_photo

    output = arguments.output
    if (selection := Selection.of(arguments)) is None:
        raise ValueError(f"say what to select, with {WAYS_TO_SELECT}")
    if output.suffix.lower() not in LOSSLESS_SUFFIXES:
        raise ValueError(f"cannot write {output}: a mask's name must end in one of {', '.join(LOSSLESS_SUFFIXES)}")
    photo = read_photo(arguments.image)
    if output.exists() and output.samefile(arguments.image):
        raise ValueError(f"the mask would replace the photo {arguments.image}; choose another name")
    hole = selection.find_hole(photo)
    read_photo(hole).save(output)
    print(f"Wrote {output} ({hole.mean():.1%} of the photo)")
    return 0
