"""The time and the peak memory of one call."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

SAMPLING_SECONDS = 0.01


@contextmanager
def measure_costs(device: torch.device) -> Iterator[dict[str, float]]:
    """Yields a dict that afterwards holds `seconds` and `peak_memory` in MB.

    On a GPU the memory is torch's tensors. Elsewhere it is all that the process holds, sampled.
    """
    costs: dict[str, float] = {}
    process, finished = psutil.Process(), threading.Event()
    peak = process.memory_info().rss

    def watch() -> None:
        nonlocal peak
        while not finished.wait(SAMPLING_SECONDS):
            peak = max(peak, process.memory_info().rss)

    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    watcher = threading.Thread(target=watch)
    watcher.start()
    start = time.perf_counter()
    try:
        yield costs
        costs["seconds"] = time.perf_counter() - start
    finally:
        finished.set()
        watcher.join()
    costs["peak_memory"] = (torch.cuda.max_memory_allocated(device) if device.type == "cuda" else peak) / 1e6
