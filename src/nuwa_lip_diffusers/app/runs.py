"""One press of Fill, from the typed options to the stored results."""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError
from functools import partial

from ..photos.previews import shrink_again
from .models import Model
from .options import read_options
from .visit import Fill, Visit

MAX_RESULT_BYTES = 2 * 10**9  # of one model's results, which are in memory together


class Run:
    """Making one checks the request. `work` then runs in another thread, while the page reads `finished`."""

    def __init__(self, visit: Visit, strokes: str, count: int, typed: Mapping[str, str | None]) -> None:
        self.visit, self.version, self.options = visit, visit.current, read_options(typed)
        self.version.strokes = strokes
        self.hole = self.version.hole(self.options.pop("mask_grow"))
        if not self.hole.any():
            raise ValueError("paint over what should be replaced first")
        if count > (most := max(1, MAX_RESULT_BYTES // self.version.picture.photo.pixels.nbytes)):
            raise ValueError(f"for a photo this large, set the number of fills to {most} or fewer")
        first = self.options.pop("seed")
        self.seeds = range(first, first + count)  # one each, so that a fill can be made again alone
        self.stop = visit.stop = threading.Event()
        self.finished = 0.0
        self.warnings: list[tuple[str, str]] = []  # a model's name and its message

    def work(self, models: Sequence[Model]) -> list[list[Fill]]:
        """Each model's fills; a CancelledError once `stop` is set."""

        def report(models_done: int, share: float) -> None:
            if self.stop.is_set():
                raise CancelledError
            self.finished = (models_done + share) / len(models)

        fills, before = [], self.version.picture
        for index, model in enumerate(models):
            photos, warnings = model.fill(before.photo, self.hole, self.seeds, self.options, partial(report, index))
            pictures = [self.visit.store(photo, shrink_again(photo, before.preview, self.hole)) for photo in photos]
            fills.append(list(map(Fill, pictures, self.seeds)))
            self.warnings += [(model.name, warning) for warning in warnings]
            report(index, 1)
        return fills
