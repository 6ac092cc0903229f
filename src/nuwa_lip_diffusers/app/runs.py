"""One press of Remove or Insert, from the typed options to the stored fills."""

from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError
from functools import partial
from pathlib import Path

from ..photos.geometry import bounding_box, grow_hole
from .models import Model
from .options import read_options
from .steps import Fill, Offer, Step
from .worker import Worker

MAX_RESULT_BYTES = 2 * 10**9  # of one model's results, which are in memory together


class FillRun:
    """Making one checks the request and queues it. With nothing marked, it fills the last hole again."""

    def __init__(
        self, start: Step, count: int, typed: Mapping[str, str], models: Sequence[Model], worker: Worker, folder: Path
    ) -> None:
        self.start, self._worker, self._options = start, worker, read_options(typed)
        if not start.marks.is_empty:
            self._before, self._marks = start.picture, start.marks
        elif start.offer is not None:
            self._before, self._marks = start.offer.before, start.offer.marks
        else:
            raise ValueError("select or paint what should be replaced first")
        if count > (most := max(1, MAX_RESULT_BYTES // self._before.canvas.read(self._before.frame).nbytes)):
            raise ValueError(f"for a photo this large, set the number of fills to {most} or fewer")
        first = int(self._options.pop("seed"))
        self._seeds = range(first, first + count)  # one each, so that a fill can be made again alone
        self._is_cancelled = False
        self.finished = 0.0  # the share
        self.warnings: list[str] = []
        self.offer = worker.enqueue(partial(self._work, models, folder))

    @property
    def ahead(self) -> int:
        """How many fills it waits for."""
        return self._worker.ahead_of(self.offer)

    def cancel(self) -> None:
        """Leave the queue, or stop at the model's next step."""
        self._is_cancelled = True
        self.offer.cancel()

    def _work(self, models: Sequence[Model], folder: Path) -> Offer:
        def report(models_done: int, share: float) -> None:
            self._worker.run_quick_tasks()
            if self._is_cancelled:
                raise CancelledError
            self.finished = (models_done + share) / len(models)

        photo, hole = self._before.read(), grow_hole(self._marks.read(), int(self._options.pop("mask_grow")))
        box, fills = bounding_box(hole) or self._before.frame, []
        for index, model in enumerate(models):
            results, warnings = model.fill(photo, hole, self._seeds, self._options, partial(report, index))
            for result, seed in zip(results, self._seeds, strict=True):
                fills.append(Fill(self._before.patched(result, box, folder), index, seed))
            self.warnings += warnings
            report(index, 1)
        return Offer(self._before, self._marks, box, tuple(fills))
