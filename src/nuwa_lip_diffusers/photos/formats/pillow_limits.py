"""Pillow's limits are globals. They are lifted for one read or write, and put back."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType

_turn = threading.RLock()


@contextmanager
def overridden(module: ModuleType, **settings: int | None) -> Iterator[None]:
    with _turn, ExitStack() as restore:
        for name, value in settings.items():
            restore.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, value)
        yield
