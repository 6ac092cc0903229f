"""Writing that happens wholly or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def staged(destination: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a hidden path at which to write a file or a folder; it becomes `destination` if the block succeeds.

    An existing file is replaced. An existing folder must be empty.
    """
    destination = Path(destination).resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=destination.parent) as scratch:
        draft = Path(scratch, destination.name)
        yield draft
        draft.replace(destination)


def is_occupied(path: Path) -> bool:
    """Whether anything but an empty folder is there, so that a new folder cannot take its place."""
    return path.exists() and (path.is_file() or any(path.iterdir()))
