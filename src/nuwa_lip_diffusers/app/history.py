"""Undo and redo."""

from collections.abc import Callable

from .steps import Step

MAX_STEPS = 500
MAX_CANVASES = 20  # each opened or extended photo is on disk in full; a fill adds only its patch


class History:
    """Steps, oldest first, and the place of the one on show. Those after it can be redone."""

    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._place = -1

    def __bool__(self) -> bool:
        return bool(self._steps)

    @property
    def current(self) -> Step:
        if not self._steps:
            raise ValueError("open a photo first")
        return self._steps[self._place]

    @property
    def previous(self) -> Step | None:
        return self._steps[self._place - 1] if self._place > 0 else None

    @property
    def next(self) -> Step | None:
        return self._steps[self._place + 1] if self._place + 1 < len(self._steps) else None

    def add(self, step: Step) -> None:
        steps = [*self._steps[: self._place + 1], step][-1 - MAX_STEPS :]
        while len({step.picture.canvas for step in steps}) > 1 + MAX_CANVASES:
            del steps[0]
        self._steps, self._place = steps, len(steps) - 1

    def undo(self) -> None:
        self._place -= self.previous is not None

    def redo(self) -> None:
        self._place += self.next is not None

    def revise(self, change: Callable[[Step], Step]) -> None:
        """Change steps where they stand, which adds nothing to undo."""
        self._steps = [change(step) for step in self._steps]
