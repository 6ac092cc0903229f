"""Which photos a run learns from and which it is measured on, and digests that tell when either has changed."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..data import Example, PhotoDataset
from ..data.regions import MaskFile
from .feed import choose_held_out, head

HASHED_BYTES = 2**30  # at most about this much is read for a digest; beyond it, each file is sampled
SAMPLES_A_FILE = 4
SMALLEST_SAMPLE = 2**12


@dataclass(frozen=True)
class Selection:
    examples: list[Example]  # all of a folder, or the first of a stream
    watched: list[Example]  # those that the loss is measured on
    excluded: frozenset[str | bytes]  # the names of `examples`, and the contents of streamed photos, never to train on
    digests: dict[str, str]

    @classmethod
    def of(cls, data: PhotoDataset, held_out: PhotoDataset | None) -> "Selection":
        examples = head(data)
        aside = head(held_out) if held_out else choose_held_out(examples, 10)
        watched = choose_held_out(aside, 1)
        # Two folders may use one name for different photos.
        photos = {_photo(example) for example in aside}
        names = {example.name for example in examples if _photo(example) in photos}
        contents = {photo for photo in photos if isinstance(photo, bytes) and photo}
        digests = {
            "data": _listing_digest(examples, data),
            "held_out": _listing_digest(watched, held_out or data),
            "photo_contents": _content_digest([*examples, *watched], data),
            "masks_and_more_captions": _label_digest(examples),
        }
        return cls(examples, watched, frozenset(names | contents), digests)

    @property
    def trained_on(self) -> list[Example]:
        return [example for example in self.examples if example.name not in self.excluded]

    @property
    def excluded_count(self) -> int:
        return len(self.examples) - len(self.trained_on)


def _photo(example: Example) -> Path | bytes:
    return example.source.resolve() if isinstance(example.source, Path) else example.source


def _listing_digest(examples: list[Example], data: PhotoDataset) -> str:
    listing = ascii([len(data.shards), *((example.name, example.caption) for example in examples)])
    return hashlib.sha256(listing.encode()).hexdigest()[:8]


def _label_digest(examples: list[Example]) -> str:
    digest = hashlib.sha256()
    for example in examples:
        digest.update(ascii([example.more_captions, [region.label for region in example.regions]]).encode())
        for region in example.regions:
            for part in _sample(region.path, SMALLEST_SAMPLE) if isinstance(region, MaskFile) else region.polygons:
                digest.update(part)
    return digest.hexdigest()[:8]


def _content_digest(examples: Sequence[Example], data: PhotoDataset) -> str:
    """Of contents alone, so that a copy of the data on another machine is the same data."""
    sources = [*(example.source for example in examples), *data.files]
    share = HASHED_BYTES // max(1, len(sources))
    digest = hashlib.sha256(data.revision.encode())
    for source in sources:
        for part in _sample(source, share) if isinstance(source, Path) else [source]:
            digest.update(part)
    return digest.hexdigest()[:8]


def _sample(path: Path, room: int) -> Iterable[bytes]:
    """A file's size and `room` of its bytes, from its start to its end. Nothing for one that cannot be read."""
    with suppress(OSError), path.open("rb") as file:
        size = path.stat().st_size
        yield str(size).encode()
        length = max(SMALLEST_SAMPLE, room // SAMPLES_A_FILE)
        if size <= length * SAMPLES_A_FILE:
            yield file.read()
            return
        for index in range(SAMPLES_A_FILE):
            file.seek((size - length) * index // (SAMPLES_A_FILE - 1))
            yield file.read(length)
