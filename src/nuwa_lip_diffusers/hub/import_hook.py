"""Running a function on a module once something has imported it, without importing it for that."""

import sys
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any


def when_imported(name: str, action: Callable[[ModuleType], None]) -> None:
    """At once if the module is imported already."""
    if name in sys.modules:
        action(sys.modules[name])
        return
    spec: Any = find_spec(name)
    loader = spec.loader

    def execute_and_act(module: ModuleType) -> None:
        loader.exec_module(module)
        action(module)

    spec.loader = copy(loader)  # an archive's loader serves other modules too
    spec.loader.exec_module = execute_and_act
    sys.meta_path.insert(0, _Finder(spec))


@dataclass(frozen=True)
class _Finder:
    spec: ModuleSpec

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return self.spec if name == self.spec.name else None
