"""Accepting calls that were written for `StableDiffusionInpaintPipeline`."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from .prompts import logger

Result = TypeVar("Result")

WITHOUT_EFFECT = {"num_inference_steps", "eta", "strength"}
UNSUPPORTED = {
    "timesteps",
    "sigmas",
    "latents",
    "masked_image_latents",
    "ip_adapter_image",
    "ip_adapter_image_embeds",
    "cross_attention_kwargs",
    "clip_skip",
}


def accept_stable_diffusion_calls(call: Callable[..., Result]) -> Callable[..., Result]:
    """Read a call that starts with text in Stable Diffusion's order, and deal with its diffusion-only arguments."""

    @functools.wraps(call)
    def wrapper(pipeline: Any, *positional: Any, **named: Any) -> Result:
        if positional and _is_text(positional[0]):
            by_name = dict(zip(("prompt", "image", "mask_image"), positional, strict=False))
            return wrapper(pipeline, *positional[3:], **by_name, **named)
        if named.get("strength") not in (None, 1):
            raise ValueError("strength must be 1: NÜWA-LIP never sees the pixels under the mask, so it keeps none.")
        for name in sorted(named.keys() & UNSUPPORTED):
            if named.pop(name) is not None:
                raise ValueError(f"{name} steers a diffusion model and has no counterpart in NÜWA-LIP: leave it out.")
        for name in sorted(named.keys() & WITHOUT_EFFECT):
            if named.pop(name) is not None:
                _mention_once(name)
        return call(pipeline, *positional, **named)

    return wrapper


def _is_text(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, list | tuple) and bool(value) and isinstance(value[0], str))


@functools.cache
def _mention_once(name: str) -> None:
    logger.warning(f"{name} has no effect: NÜWA-LIP draws tokens and takes no diffusion steps.")
