"""A captioned photo, and a data set of them."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from ftfy import guess_bytes

from ..photos import Photo, read_photo
from .regions import Region


@dataclass(frozen=True, slots=True)
class Example:
    """A photo that is not decoded yet. `name` is the same on every pass; `caption` may be empty."""

    name: str
    caption: str
    source: Path | bytes = field(repr=False)
    more_captions: tuple[str, ...] = field(default=(), kw_only=True)
    regions: tuple[Region, ...] = field(default=(), kw_only=True, repr=False)  # the data's own objects

    @classmethod
    def of(cls, name: str, captions: Iterable[str], source: Path | bytes, regions: Iterable[Region] = ()) -> "Example":
        """Empty and repeated captions are dropped."""
        caption, *more = dict.fromkeys(filter(None, captions)) or [""]
        return cls(name, caption, source, more_captions=tuple(more), regions=tuple(regions))

    @property
    def captions(self) -> tuple[str, ...]:
        """All of them, `caption` first; so ("",) for a photo that has none."""
        return self.caption, *self.more_captions

    def read(self) -> Photo:
        """Decode the photo; a ValueError if it is corrupt or missing."""
        if isinstance(self.source, Path):
            try:
                return read_photo(self.source)
            except OSError as error:
                raise ValueError(f"cannot read {self.source}: {error.strerror}") from error
        with tempfile.TemporaryDirectory() as folder:  # the decoders of deep colour take files only
            path = Path(folder, "photo")
            path.write_bytes(self.source)
            try:
                return read_photo(path)
            except ValueError as error:
                raise ValueError(str(error).replace(str(path), self.name)) from error


@dataclass
class PhotoDataset:
    """Examples in a fixed order. Iterate it as often as you like: a stream is read again each time."""

    shards: Sequence[Iterable[Example]]  # parts that can be read apart from each other
    count: int | None = None  # None for a stream
    hub_id: str | None = None
    files: Sequence[Path] = ()  # the shards, if they are on this machine
    revision: str = ""  # changes when the files on the Hub do
    skipped: dict[str, str] = field(default_factory=dict)  # the reason for each name that `photos` could not read

    def __iter__(self) -> Iterator[Example]:
        return chain.from_iterable(self.shards)

    def photos(self, examples: Iterable[Example] | None = None) -> Iterator[tuple[Example, Photo]]:
        """Each of `examples`, by default all, with its photo. Those that cannot be read go to `skipped`."""
        for example in self if examples is None else examples:
            try:
                photo = example.read()
            except ValueError as error:
                self.skipped[example.name] = str(error)
            else:
                yield example, photo


def decode_caption(content: bytes) -> str:
    """The text of a `.txt` file, on one line."""
    return one_line(guess_bytes(content)[0].lstrip("\ufeff")) if content else ""


def one_line(text: str | None) -> str:
    return " ".join((text or "").split())
