"""Bounded numbers as argparse types."""

import argparse
import math
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

Number = TypeVar("Number", int, float)
LARGEST = 2**64 - 1  # a seed's


def number(kind: type[Number], lowest: Number, highest: float = LARGEST) -> Callable[[str], Number]:
    def parse(text: str) -> Number:
        with suppress(ValueError):
            if lowest <= (value := kind(text)) <= highest and math.isfinite(value):
                return value
        span = f"{lowest} or more" if highest == LARGEST else f"from {lowest} to {highest}"
        raise argparse.ArgumentTypeError(f"expected a {'whole ' * (kind is int)}number, {span}, not {text!r}")

    return parse
