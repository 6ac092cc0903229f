"""One thread runs every model: a second would compete for the cores, and could break the recording of a CUDA graph."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

MAX_WAITING = 32

Result = TypeVar("Result")
Task = tuple[Callable[[], Any], Future]


class Worker:
    """Long tasks take turns. Quick ones go first, and also run whenever a long one calls `run_quick_tasks`."""

    def __init__(self) -> None:
        self._long: list[Task] = []  # with the one under way
        self._quick: deque[Task] = deque()
        self._changed = threading.Condition()

    def enqueue(self, work: Callable[[], Result]) -> Future[Result]:
        future: Future[Result] = Future()
        with self._changed:
            if len(self._unfinished()) > MAX_WAITING:
                raise ValueError("too many fills are waiting; try again in a minute")
            self._long = [*self._unfinished(), (work, future)]
            self._changed.notify()
        return future

    def call(self, work: Callable[[], Result]) -> Result:
        """Do a quick task, and wait for it."""
        future: Future[Result] = Future()
        with self._changed:
            self._quick.append((work, future))
            self._changed.notify()
        return future.result()

    def ahead_of(self, future: Future) -> int:
        futures = [other for _, other in self._unfinished()]
        return futures.index(future) if future in futures else 0

    def run_next(self, timeout: float) -> None:
        """Call it from the thread that loaded the models: in any other, PyTorch on the CPU is slower."""
        with self._changed:
            self._changed.wait_for(lambda: self._quick or self._unfinished(), timeout)
        self.run_quick_tasks()
        for task in self._unfinished()[:1]:
            _run(*task)
        with self._changed:
            self._long = self._unfinished()  # a result holds files

    def run_quick_tasks(self) -> None:
        while self._quick:
            _run(*self._quick.popleft())

    def _unfinished(self) -> list[Task]:
        return [task for task in self._long if not task[1].done()]


def _run(work: Callable[[], Result], future: Future[Result]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)
