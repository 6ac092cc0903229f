"""Importing the models' libraries in a process that may fill just one photo."""

import gc
from functools import cache
from importlib import import_module


@cache
def import_pipeline() -> None:
    """The imports make a million objects that all live on, and the collector would search them again and again.

    Frozen, they are also spared its last searches as the process ends.
    """
    gc.disable()
    try:
        import_module("..pipeline.loading", __package__)
    finally:
        gc.freeze()
        gc.enable()
