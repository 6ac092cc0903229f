"""The options that select objects in place of a mask file."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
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


@dataclass(frozen=True, eq=False)
class Selection:
    """What the options ask of each photo. The selector is made when it is first needed."""

    arguments: argparse.Namespace
    grow: bool

    @classmethod
    def of(cls, arguments: argparse.Namespace, *, inverted: bool = False) -> "Selection | None":
        """If all but the objects is to be repainted, a margin would be a rim of the old background."""
        if arguments.select is not None or arguments.click or arguments.box:
            return cls(arguments, grow=not (arguments.tight or inverted))
        if arguments.exclude or arguments.tight:
            raise ValueError(f"--exclude and --tight change a selection, so they need {WAYS_TO_SELECT}")
        return None

    @property
    def settings(self) -> dict[str, object]:
        """All that a hole depends on, besides its photo."""
        names = ("select", "click", "box", "exclude", "segmenter", "detector")
        return {name: getattr(self.arguments, name) for name in names} | {"grow": self.grow}

    @cached_property
    def selector(self) -> "Selector":
        return load_selector(self.arguments)

    def download(self) -> None:
        self.selector.download(text=self.arguments.select is not None)

    def find_hole(self, photo: "Photo") -> "np.ndarray":
        """bool (H, W)."""
        asked = self.arguments
        hole = self.selector(
            photo, asked.select, points=asked.click, exclude=asked.exclude, box=asked.box, grow=self.grow
        )
        if not hole.any():
            raise ValueError("--exclude took away all that was selected")
        return hole


def load_selector(arguments: argparse.Namespace) -> "Selector":
    import transformers

    from ..models.devices import best_device
    from ..selection import Selector

    transformers.logging.disable_progress_bar()
    return Selector(arguments.segmenter, arguments.detector, arguments.device or best_device())


def _pixels(form: str) -> Callable[[str], tuple[int, ...]]:
    def parse(text: str) -> tuple[int, ...]:
        if text.count(",") != form.count(","):
            raise argparse.ArgumentTypeError(f"expected {form}, not {text!r}")
        return tuple(map(number(int, 0), text.split(",")))

    return parse
