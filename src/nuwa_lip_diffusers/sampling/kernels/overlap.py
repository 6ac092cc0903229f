"""Starting each kernel while the one before it still runs, which GPUs can do from Hopper on.

A pass is a chain of hundreds of kernels of a few microseconds. One that starts early has loaded its weights by the time
that its input is ready. Before `take_turn`, a kernel must write nothing, and read nothing that the same pass writes.
"""

from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@cache
def launch_options(device: torch.device) -> dict[str, bool]:
    early = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (9, 0)
    return {"EARLY": early, "launch_pdl": early}


@triton.jit
def take_turn(EARLY: tl.constexpr) -> None:
    """Wait for all earlier kernels, then let the next one start. Any sooner, and waiting kernels crowd the GPU."""
    if EARLY:
        gdc_wait()
        gdc_launch_dependents()


@triton.jit
def load_steps(first: tl.tensor, real: tl.tensor, LENGTH: tl.constexpr, STEP: tl.constexpr) -> Any:
    """A tuple of tiles, `STEP` apart. Their loads are all under way before the first is used."""
    steps = ()
    for done in tl.static_range(0, LENGTH, STEP):
        steps += (tl.load(first + done, real, None if real is None else 0.0),)  # type: ignore[assignment]
    return steps
