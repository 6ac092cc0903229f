"""Peak GPU memory of each offload mode: published size, random float16 weights, one candidate, no guidance."""

import gc
from collections.abc import Callable

import torch
from harness import box_mask, hardware, photos, published_size

from nuwa_lip_diffusers import NuwaLipInpaintPipeline

GPU = torch.device("cuda")
# How to switch each mode on, and its target in GB.
MODES: dict[str, tuple[Callable[[NuwaLipInpaintPipeline], object], float | None]] = {
    "no offload": (lambda pipe: pipe.to(GPU), 4.5),
    "model offload": (lambda pipe: pipe.enable_model_cpu_offload(), None),
    "sequential offload": (lambda pipe: pipe.enable_sequential_cpu_offload(), 1.0),
    "block offload": (lambda pipe: pipe.enable_group_offload(GPU, num_blocks_per_group=2), None),
    "leaf offload": (lambda pipe: pipe.enable_group_offload(GPU, offload_type="leaf_level", use_stream=True), None),
}


def stop_early(pipeline: NuwaLipInpaintPipeline, step: int, *_: object) -> None:
    """Both widths of pass have run by then. More passes take no more memory, but minutes with offloading."""
    pipeline._interrupt = step >= 3 and pipeline.transformer.has_hooks()


def peak_gigabytes(switch_on: Callable[[NuwaLipInpaintPipeline], object]) -> tuple[float, float]:
    """Of tensors, and of all that torch reserves."""
    pipeline = published_size(GPU, torch.float16).to("cpu", silence_dtype_warnings=True)
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    switch_on(pipeline)
    for photo, prompt in photos()[:2]:  # the second call records the encoders' graphs
        pipeline(photo, box_mask(), prompt, callback_on_step_end=stop_early)
    return torch.cuda.max_memory_allocated() / 1e9, torch.cuda.max_memory_reserved() / 1e9


if __name__ == "__main__":
    print(f"{hardware(GPU)}\n\n| | Peak | Reserved | Target |\n|---|---|---|---|")
    for name, (switch_on, most) in MODES.items():
        peak, reserved = peak_gigabytes(switch_on)
        verdict = f"under {most} GB: {'met' if peak < most else 'SHORT'}" if most else ""
        print(f"| {name} | {peak:.2f} GB | {reserved:.2f} GB | {verdict} |", flush=True)
