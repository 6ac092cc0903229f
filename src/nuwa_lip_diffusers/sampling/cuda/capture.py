"""Recording a CUDA graph, and moving tensors in and out of the memory that it is bound to."""

import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass, replace
from functools import cache
from typing import TypeVar, cast

import torch
from torch import Tensor

Nested = TypeVar("Nested")  # tensors, inside any lists, tuples and dataclasses
Pool = tuple[int, int]  # from `torch.cuda.graph_pool_handle`

_one_at_a_time = threading.Lock()  # torch allows one recording in a process


def run_and_capture(step: Callable[[], object], device: torch.device, pool: Pool | None = None) -> Callable[[], None]:
    """Run `step` once, then record it without running it. Graphs of one `pool` share scratch memory.

    The run compiles kernels and makes this thread's cuBLAS and cuDNN handles, neither of which a recording allows.
    """
    graph = torch.cuda.CUDAGraph()
    # Autocast's cache would free weights that the graph reads; other threads may go on using the GPU.
    autocast = torch.autocast("cuda", enabled=torch.is_autocast_enabled("cuda"), cache_enabled=False)
    recording = torch.cuda.graph(graph, pool, _stream(device), capture_error_mode="thread_local")  # type: ignore[arg-type]
    with torch.cuda.device(device):  # Triton launches on the current device
        step()
        with _one_at_a_time, _no_collection(), autocast, recording:
            step()
    return graph.replay


@contextmanager
def _no_collection() -> Iterator[None]:
    """Freeing an old graph would spoil the one being recorded."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    """Always the same: a pool's memory is shared within one stream only, and cuBLAS keeps a workspace for each."""
    return torch.cuda.Stream(device)


def tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple) or is_dataclass(value):
        for part in value if isinstance(value, list | tuple) else vars(value).values():
            yield from tensors_in(part)


def shapes_in(value: object) -> tuple[tuple[torch.Size, torch.dtype], ...]:
    return tuple((tensor.shape, tensor.dtype) for tensor in tensors_in(value))


def copy_into(target: Nested, source: Nested) -> None:
    for resident, tensor in zip(tensors_in(target), tensors_in(source), strict=True):
        resident.copy_(tensor)


def cloned(value: Nested) -> Nested:
    if isinstance(value, list | tuple):
        return cast(Nested, type(value)(map(cloned, value)))
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{name: cloned(part) for name, part in vars(value).items()})
    return cast(Nested, value.clone()) if isinstance(value, Tensor) else value
