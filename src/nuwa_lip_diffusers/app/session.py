"""One tab's work: a history, and at most one fill under way.

Two rules keep work from being lost. Every action adds a step, which Undo takes back. While a fill is under way the
marks may change but the picture may not, so only the visitor's own Cancel or Undo ends a fill.
"""

import logging
import os
import shutil
import textwrap
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from ..photos import Photo
from .history import History
from .marks import paint
from .models import Model
from .pictures import new_id
from .runs import FillRun
from .selecting import Query, SharedSelector
from .steps import Selection, Step
from .worker import Worker

MAX_NOTICE_LENGTH = 200
MAX_CLICKS = 50  # that refine one selection; the next starts another

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Studio:
    """What all sessions share."""

    models: Sequence[Model]
    selector: SharedSelector
    worker: Worker


class Session:
    """Its actions are to be called through `perform`."""

    def __init__(self, studio: Studio, root: Path) -> None:
        self.id, self.studio, self.folder = new_id(), studio, root / new_id()
        self.folder.mkdir()
        self.history = History()
        self.run: FillRun | None = None
        self.notice: tuple[str, str] | None = None  # the latest message for the visitor, after an id
        self.is_downloading = False  # the weights for a selection
        self._performed: deque[str] = deque(maxlen=1000)
        self._acting = threading.RLock()

    def perform(self, command_id: str, action: Callable[["Session"], None]) -> None:
        """Do it once, however often a browser that lost the answer asks. If it fails, only the notice changes."""
        with self._acting:
            self.take_fills()
            if command_id not in self._performed:
                self._performed.append(command_id)
                with self.explained():
                    action(self)

    def take_fills(self) -> None:
        """Add a finished fill to the history. It never waits: during an action, the next call does it."""
        if not self._acting.acquire(blocking=False):
            return
        try:
            if (run := self.run) is not None and run.offer.done():
                with self.explained():
                    self.history.add(self.history.current.filled(run.offer.result(), run.start.marks))
                    if run.warnings:
                        self.tell(" ".join(dict.fromkeys(run.warnings)))
                self.run = None
        finally:
            self._acting.release()

    def open(self, name: str, photo: Photo, hole: np.ndarray | None = None) -> None:
        self.require_idle()
        self.history.add(Step.opened(name, photo, self.folder, hole))

    def paint(self, points: Sequence[tuple[int, int]], width: float, erases: bool) -> None:
        hole = self.history.current.marks.read()
        paint(hole, points, width, not erases)
        self.history.add(self.history.current.marked(hole))

    def clear(self) -> None:
        self.history.add(self.history.current.marked(np.zeros_like(self.history.current.marks.read())))

    def select(self, query: Query, erases: bool) -> None:
        """Mark what the query finds, or unmark it. A click that follows a selection refines that one."""
        step, last = self.history.current, self._selection_to_refine(query, erases)
        if last is not None:
            step = self._selected(step, replace(last, query=last.query.with_click(query.points[0], erases)))
        elif erases:
            step = step.marked(step.marks.read() & ~self._find(step, query))
        else:
            step = self._selected(step, Selection(step.marks, query))
        self.history.add(step)

    def fill(self, count: int, typed: Mapping[str, str]) -> None:
        self.require_idle()
        self.run = FillRun(self.history.current, count, typed, self.studio.models, self.studio.worker, self.folder)

    def cancel(self) -> None:
        if (run := self.run) is not None:
            run.cancel()
        self.run = None

    def choose(self, picture_id: str) -> None:
        """Looking through the fills is not an edit, so the choice holds in every step that has them on offer."""
        self.require_idle()
        offer = self.history.current.offer
        for fill in offer.fills if offer else ():
            if (picture := fill.picture).id == picture_id:
                self.history.revise(lambda step: replace(step, picture=picture) if step.offer is offer else step)

    def extend(self, shares: tuple[float, float, float, float]) -> None:
        """Add those shares of the picture's width or height to its left, top, right and bottom."""
        self.require_idle()
        step = self.history.current
        pixels = [round(share * length) for share, length in zip(shares, step.picture.size * 2, strict=True)]
        if not any(pixels):
            raise ValueError("choose a side to extend")
        self.history.add(step.extended(pixels, self.folder))

    @property
    def can_undo(self) -> bool:
        return self.run is not None or self.history.previous is not None

    @property
    def can_redo(self) -> bool:
        step = self.history.next
        return step is not None and (self.run is None or step.picture is self.run.start.picture)

    def undo(self) -> None:
        if self.run is not None and self.history.current is self.run.start:
            self.cancel()
        else:
            self.history.undo()

    def redo(self) -> None:
        if self.can_redo:
            self.history.redo()

    def require_idle(self) -> None:
        if self.run is not None:
            raise ValueError("a fill is under way; wait for it, or cancel it")

    def close(self) -> None:
        self.cancel()
        shutil.rmtree(self.folder, ignore_errors=True)

    def tell(self, message: str) -> None:
        message = textwrap.shorten(message.replace(f"{self.folder}{os.sep}", ""), MAX_NOTICE_LENGTH, placeholder="…")
        self.notice = new_id(), message[:1].upper() + message[1:] + "." * (not message.endswith((".", "…")))

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn what goes wrong into a notice."""
        try:
            yield
        except (MemoryError, torch.OutOfMemoryError):
            self.tell("the server ran out of memory")
        except (ValueError, OSError, FloatingPointError) as error:
            self.tell(str(error))
        except Exception:
            logger.exception("An action failed")
            self.tell("that failed on the server, whose log says why; your work is safe")

    def _selection_to_refine(self, query: Query, erases: bool) -> Selection | None:
        last = self.history.current.selection
        if last is None or not query.points or len(last.query.points + last.query.exclude) >= MAX_CLICKS:
            return None
        x, y = query.points[0]
        is_being_filled = self.run is not None and last is self.run.start.selection
        return None if is_being_filled or (erases and last.before.read()[y, x]) else last

    def _selected(self, step: Step, selection: Selection) -> Step:
        return step.marked(selection.before.read() | self._find(step, selection.query), selection)

    def _find(self, step: Step, query: Query) -> np.ndarray:
        self.is_downloading = self.studio.selector.needs_download(query)
        try:
            return self.studio.selector.select(step.picture, query)
        finally:
            self.is_downloading = False
