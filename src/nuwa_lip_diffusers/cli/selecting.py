"""The options that select objects in place of a mask file."""

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING

from .numbers import number

if TYPE_CHECKING:
    import numpy as np

    from ..photos import Photo
    from ..selection import Selector

WAYS_TO_SELECT = "--select, --click or --box"


def add_selection_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("selecting (in the upright photo's pixels, from its top left)")
    add, point, box = group.add_argument, _pixels("X,Y"), _pixels("L,T,R,B")
    add("--select", metavar="WORDS", help='everything that a phrase names, such as "a dog"')
    add("--click", type=point, action="append", default=[], metavar="X,Y", help="the object there; may be repeated")
    add("--box", type=box, metavar="L,T,R,B", help="the object between these left, top, right and bottom edges")
    add("--exclude", type=point, action="append", default=[], metavar="X,Y", help="not what is there; may be repeated")
    add("--tight", action="store_true", help="leave out the margin that keeps a removal from leaving a rim")
    add_selector_arguments(group)


def add_selector_arguments(parser: argparse._ActionsContainer) -> None:
    add = parser.add_argument
    add("--segmenter", metavar="M", help="a SAM 2 folder or Hub repo id (default: SAM 2.1 tiny)")
    add("--detector", metavar="M", help="for words: an OWL-ViT folder or Hub repo id (default: OWL-ViT B/32)")


def selects(arguments: argparse.Namespace) -> bool:
    is_given = arguments.select is not None or bool(arguments.click) or arguments.box is not None
    if not is_given and (arguments.exclude or arguments.tight):
        raise ValueError(f"--exclude and --tight change a selection, so they need {WAYS_TO_SELECT}")
    return is_given


def load_selector(arguments: argparse.Namespace) -> "Selector":
    import transformers

    from ..pipeline.loading import best_device
    from ..selection import Selector

    transformers.logging.disable_progress_bar()
    return Selector(arguments.segmenter, arguments.detector, arguments.device or best_device())


def select_with(arguments: argparse.Namespace) -> Callable[["Photo"], "np.ndarray"]:
    """A function from a photo to its hole, bool (H, W)."""
    selector = load_selector(arguments)
    return lambda photo: selector(
        photo,
        arguments.select,
        points=arguments.click,
        exclude=arguments.exclude,
        box=arguments.box,
        grow=not arguments.tight,
    )


def _pixels(form: str) -> Callable[[str], tuple[int, ...]]:
    def parse(text: str) -> tuple[int, ...]:
        if text.count(",") != form.count(","):
            raise argparse.ArgumentTypeError(f"expected {form}, not {text!r}")
        return tuple(map(number(int, 0), text.split(",")))

    return parse
