"""One press of Fill, from the typed options to the stored results."""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError, Future
from functools import partial

from ..photos import Photo
from ..photos.geometry import bounding_box
from .models import Model
from .options import read_options
from .patches import cut_patch
from .previews import shrink_again
from .session import Fill, Session

MAX_RESULT_BYTES = 2 * 10**9  # of one model's results, which are in memory together


class FillRequest:
    """Making one checks the request. `work` then runs in another thread, while the page reads `finished`."""

    def __init__(self, session: Session, strokes: str, count: int, typed: Mapping[str, str | None]) -> None:
        self.session, self.version, self.options = session, session.current, read_options(typed)
        self.version.strokes = strokes
        self.hole = self.version.hole(self.options.pop("mask_grow"))
        if (box := bounding_box(self.hole)) is None:
            raise ValueError("paint over what should be replaced first")
        self.box = box
        if count > (most := max(1, MAX_RESULT_BYTES // self.version.picture.photo.pixels.nbytes)):
            raise ValueError(f"for a photo this large, set the number of fills to {most} or fewer")
        first = self.options.pop("seed")
        self.seeds = range(first, first + count)  # one each, so that a fill can be made again alone
        self.stop = session.stop = threading.Event()
        self.finished = 0.0
        self.fills: Future[list[list[Fill]]] = Future()
        self.warnings: list[tuple[str, str]] = []  # a model's name and its message

    def work(self, models: Sequence[Model]) -> list[list[Fill]]:
        """Each model's fills; a CancelledError once `stop` is set."""

        def report(models_done: int, share: float) -> None:
            if self.stop.is_set():
                raise CancelledError
            self.finished = (models_done + share) / len(models)

        fills, photo = [], self.version.picture.photo
        for index, model in enumerate(models):
            photos, warnings = model.fill(photo, self.hole, self.seeds, self.options, partial(report, index))
            fills.append(list(map(self._store, photos, self.seeds)))
            self.warnings += [(model.name, warning) for warning in warnings]
            report(index, 1)
        return fills

    def _store(self, result: Photo, seed: int) -> Fill:
        preview = shrink_again(result, self.version.picture.preview, self.box)
        return Fill(self.session.store(cut_patch(result, self.box), preview), self.box, seed)
