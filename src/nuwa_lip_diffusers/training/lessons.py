"""Using each labelled batch in several steps, since labelling and tokenising cost as much as learning."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from .feed import Cursor, Step
from .samples import Batch

ROUND = 8  # batches that take turns, so that a sample does not come twice in a row
SEED_STRIDE = 1_000_003  # each turn gets other noise


class Lesson(NamedTuple):
    batches: list[Batch]  # this process's part of a step
    skipped: dict[str, str]
    cursor: Cursor  # from where the following steps can be made again


def reused(
    steps: Iterator[Step], label: Callable[[Batch], list[Batch]], turns: int, cursor: Cursor, done: int
) -> Iterator[Lesson]:
    """The lessons after `done` steps. `steps` begin at `cursor`, which stays at a round's start until its end."""
    size = ROUND if turns > 1 else 1
    first = done % (size * turns)
    while True:
        held: list[Lesson] = []
        for place in range(size * turns):
            turn, index = divmod(place, size)
            if not turn:
                batch, skipped, end = next(steps)
                held.append(Lesson(label(batch), skipped, end))
            if place == size * turns - 1:
                cursor = held[-1].cursor
            if place >= first:
                batches = [batch._replace(seed=batch.seed + turn * SEED_STRIDE) for batch in held[index].batches]
                yield Lesson(batches, held[index].skipped, cursor)
        first = 0
