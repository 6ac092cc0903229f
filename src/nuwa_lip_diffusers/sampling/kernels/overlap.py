"""Starting each kernel while those before it still run, which GPUs can do from Hopper on.

A pass is a chain of hundreds of kernels of a few microseconds. One that starts early has its weights on their way to
the L2 cache by the time that its input is ready. Before `wait`, a kernel must write nothing, and read nothing that the
same pass has written.
"""

from functools import cache

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

PIECE = tl.constexpr(16384)  # bytes in one prefetch instruction


@cache
def launch_options(device: torch.device) -> dict[str, bool]:
    early = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (9, 0)
    return {"EARLY": early, "launch_pdl": early}


@triton.jit
def start_next(EARLY: tl.constexpr) -> None:
    if EARLY:
        gdc_launch_dependents()


@triton.jit
def wait(EARLY: tl.constexpr) -> None:
    """Until every earlier kernel has finished."""
    if EARLY:
        gdc_wait()


@triton.jit
def prefetch(values: tl.tensor, count: tl.tensor, EARLY: tl.constexpr) -> None:
    """Ask for this program's share of `count` contiguous values, which must start and end on 16 bytes."""
    if EARLY:
        size = count * (values.dtype.element_ty.primitive_bitwidth // 8)
        program = (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(0) + tl.program_id(0)
        programs = tl.num_programs(0) * tl.num_programs(1) * tl.num_programs(2)
        for offset in range(program * PIECE, size, programs * PIECE):
            tl.inline_asm_elementwise(
                "{ .reg .pred first; mov.u32 $0, %tid.x; setp.eq.u32 first, $0, 0;"
                " @first cp.async.bulk.prefetch.L2.global [$1], $2; }",
                "=&r,l,r",
                [values.to(tl.int64) + offset, tl.minimum(PIECE, size - offset)],
                dtype=tl.int32,
                is_pure=False,
                pack=1,
            )
