"""The endless, shuffled sequence of batches, which can be taken up again at any point.

Every process walks the same sequence of undecoded examples and decodes its own part of each step. So the photos of a
step do not depend on how many processes or workers share the work.
"""

import hashlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import count, islice, zip_longest
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from ..data import Example, PhotoDataset
from .samples import Batch, Sampler

SHARDS_MIXED = 8  # read side by side; resuming reads at most this many again
SHUFFLE_BUFFER = 1_000  # examples of a stream
STREAM_HEAD = 640  # the examples of a stream that held-out ones are chosen from
MAX_HELD_OUT = 256


class Cursor(NamedTuple):
    group: int = 0  # of shards, counted through all passes over the data
    offset: int = 0  # examples taken from that group
    drawn: int = 0  # examples taken in all


class Step(NamedTuple):
    batch: Batch  # this process's part
    skipped: dict[str, str]
    cursor: Cursor  # where the next step begins


def head(dataset: PhotoDataset) -> list[Example]:
    """All examples of a folder, or the first of a stream."""
    return list(islice(dataset, dataset.count or STREAM_HEAD))


def choose_held_out(examples: list[Example], one_in: int) -> list[Example]:
    """By a hash of the name: the same choice for every seed, and mostly the same after adding photos."""
    ordered = sorted(examples, key=lambda example: hashlib.sha256(ascii(example.name).encode()).digest())
    return ordered[: min(MAX_HELD_OUT, len(examples) // one_in)]


@dataclass
class Feed:
    dataset: PhotoDataset
    held_out: Collection[str | bytes]  # names, and the contents of streamed photos
    sampler: Sampler
    rank: int = 0
    processes: int = 1

    def steps(self, cursor: Cursor, workers: int = 0, pin_memory: bool = False) -> Iterator[Step]:
        loader = DataLoader(
            _Decoder(self.sampler),
            batch_size=None,
            sampler=self._orders(cursor),
            num_workers=workers,
            pin_memory=pin_memory,
            generator=torch.Generator(),  # or it would draw from the global one
        )
        return iter(loader)

    def _orders(self, cursor: Cursor) -> Iterator[tuple[list[Example], int, Cursor]]:
        size = self.sampler.recipe.batch_size * self.sampler.recipe.accumulation
        examples = self._examples(cursor)
        while True:
            taken = list(islice(examples, size * self.processes))
            own = taken[self.rank * size :][:size]
            yield [example for example, _ in own], own[0][1].drawn, taken[-1][1]

    def _examples(self, cursor: Cursor) -> Iterator[tuple[Example, Cursor]]:
        shards, seed = self.dataset.shards, self.sampler.recipe.seed
        groups_a_pass = -(-len(shards) // SHARDS_MIXED)
        _, skip, drawn = cursor
        last_found = cursor.group
        for group in count(cursor.group):
            epoch, place = divmod(group, groups_a_pass)
            chosen = np.random.default_rng([seed, epoch, 1]).permutation(len(shards))[place::groups_a_pass]
            rows = zip_longest(*(shards[index] for index in chosen))
            mixed = (example for row in rows for example in row if example and not self._is_held_out(example))
            shuffled = _shuffle(mixed, np.random.default_rng([seed, group, 2]), self.dataset.count or SHUFFLE_BUFFER)
            for offset, example in islice(enumerate(shuffled, 1), skip, None):
                drawn, last_found = drawn + 1, group
                yield example, Cursor(group, offset, drawn)
            skip = 0
            if group - last_found > 2 * groups_a_pass:
                raise ValueError("the data has no photos left to train on")

    def _is_held_out(self, example: Example) -> bool:
        return example.name in self.held_out or example.source in self.held_out


@dataclass
class _Decoder(Dataset):
    """Indexed by the examples themselves, which is how they reach the loader's workers."""

    sampler: Sampler

    def __getitem__(self, order: tuple[list[Example], int, Cursor]) -> Step:
        examples, first_number, cursor = order
        return Step(*self.sampler(examples, first_number), cursor)


def _shuffle(examples: Iterable[Example], rng: np.random.Generator, room: int) -> Iterator[Example]:
    buffer: list[Example] = []
    for example in examples:
        if len(buffer) < room:
            buffer.append(example)
        else:
            index = rng.integers(room)
            yield buffer[index]
            buffer[index] = example
    yield from (buffer[index] for index in rng.permutation(len(buffer)))
