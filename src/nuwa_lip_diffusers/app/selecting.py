"""Selecting for all visitors with one `Selector`."""

from collections import OrderedDict
from dataclasses import asdict, dataclass, replace

import numpy as np

from ..selection import PreparedPhoto, Selector
from .pictures import Picture
from .worker import Worker

PREPARED_PICTURES = 8  # of about 25 MB each


@dataclass(frozen=True)
class Query:
    """The `Selector`'s arguments."""

    points: tuple[tuple[int, int], ...] = ()
    exclude: tuple[tuple[int, int], ...] = ()
    box: tuple[int, int, int, int] | None = None
    text: str | None = None

    def with_click(self, point: tuple[int, int], excludes: bool) -> "Query":
        if excludes:
            return replace(self, exclude=(*self.exclude, point))
        return replace(self, points=(*self.points, point))


class SharedSelector:
    """It remembers the latest pictures, so that only the first click on one waits for the image encoder."""

    def __init__(self, selector: Selector, worker: Worker) -> None:
        self._selector, self._worker = selector, worker
        self._prepared: OrderedDict[str, PreparedPhoto] = OrderedDict()  # by id, which keeps no picture's files

    def needs_download(self, query: Query) -> bool:
        return not self._selector.is_downloaded(text=query.text is not None)

    def select(self, picture: Picture, query: Query) -> np.ndarray:
        """bool (H, W)."""
        self._selector.download(text=query.text is not None)  # not in the worker, where others would wait for it
        return self._worker.call(lambda: self._selector(self._prepare(picture), **asdict(query)))

    def _prepare(self, picture: Picture) -> PreparedPhoto:
        if picture.id not in self._prepared:
            self._prepared[picture.id] = self._selector.prepare(picture.read())
        self._prepared.move_to_end(picture.id)
        if len(self._prepared) > PREPARED_PICTURES:
            self._prepared.popitem(last=False)
        return self._prepared[picture.id]
