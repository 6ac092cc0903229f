"""Accepting scripts that were written for `StableDiffusionInpaintPipeline`."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Concatenate, ParamSpec, TypeVar

from diffusers.configuration_utils import FrozenDict
from diffusers.image_processor import VaeImageProcessor

from ..models import DFVQGANModel
from .prompts import logger

Pipeline = TypeVar("Pipeline")
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

WITHOUT_EFFECT = {"num_inference_steps", "eta"}
UNSUPPORTED = {
    "timesteps",
    "sigmas",
    "latents",
    "masked_image_latents",
    "ip_adapter_image",
    "ip_adapter_image_embeds",
    "cross_attention_kwargs",
    "clip_skip",
    "lora_scale",
}
PIPELINE_SWITCHES = {
    *(f"{verb}_{what}" for verb in ("enable", "disable") for what in ("vae_slicing", "vae_tiling", "freeu")),
    *("fuse_qkv_projections", "unfuse_qkv_projections"),
}
VAE_SWITCHES = {f"{verb}_{what}" for verb in ("enable", "disable") for what in ("slicing", "tiling")}
COUNTERPARTS = {
    "unet": "its counterpart is pipe.transformer",
    "vae": "its counterpart is pipe.vqvae",
    "text_encoder_2": "the only one is pipe.text_encoder",
    "tokenizer_2": "the only one is pipe.tokenizer",
    "controlnet": "to steer a fill, paint a sketch under the mask and lower strength",
    "load_ip_adapter": "to teach it a subject, use nuwa-lip train and pipe.load_lora_weights",
    "load_textual_inversion": "to teach it a subject, use nuwa-lip train and pipe.load_lora_weights",
}


class NoScheduler:
    """Any scheduler class can be made from its empty config."""

    config = FrozenDict()
    compatibles: list[type] = []


class NoVAE:
    def __getattr__(self, name: str) -> Callable[..., None]:
        if name not in VAE_SWITCHES:
            raise AttributeError(f"NÜWA-LIP has no vae.{name}: {COUNTERPARTS['vae']}.")
        return _switch(f"vae.{name}")


class StableDiffusionLookalike:
    """The attributes that inpainting scripts use. What only tunes diffusion is accepted, and does nothing."""

    vqvae: DFVQGANModel
    scheduler: object = NoScheduler()
    vae = NoVAE()

    @property
    def vae_scale_factor(self) -> int:
        return self.vqvae.cell_size

    @property
    def image_processor(self) -> VaeImageProcessor:
        """For scripts' own use, as is `mask_processor`: a call reads photos and masks itself."""
        return VaeImageProcessor(vae_scale_factor=self.vae_scale_factor)

    @property
    def mask_processor(self) -> VaeImageProcessor:
        as_mask = {"do_normalize": False, "do_binarize": True, "do_convert_grayscale": True}
        return VaeImageProcessor(vae_scale_factor=self.vae_scale_factor, **as_mask)

    def __getattr__(self, name: str) -> Any:
        if name in PIPELINE_SWITCHES:
            return _switch(name)
        _refuse_component(name)
        return super().__getattr__(name)  # type: ignore[misc]

    def __setattr__(self, name: str, value: object) -> None:
        _refuse_component(name)
        if name == "scheduler":
            _mention_once("A scheduler")
        super().__setattr__(name, value)


def accept_stable_diffusion_calls(
    call: Callable[Concatenate[Pipeline, Arguments], Result],
) -> Callable[Concatenate[Pipeline, Arguments], Result]:
    """Read a call that starts with text in Stable Diffusion's order, and deal with its diffusion-only arguments."""

    @functools.wraps(call)
    def wrapper(pipeline: Pipeline, /, *positional: Any, **named: Any) -> Result:
        if positional and _is_text(positional[0]):
            by_name = dict(zip(("prompt", "image", "mask_image"), positional, strict=False))
            return wrapper(pipeline, *positional[3:], **by_name, **named)
        refuse_diffusion_options({name: named.pop(name) for name in sorted(named.keys() & UNSUPPORTED)}, "__call__")
        for name in sorted(named.keys() & WITHOUT_EFFECT):
            if named.pop(name) is not None:
                _mention_once(name)
        return call(pipeline, *positional, **named)

    return wrapper


def refuse_diffusion_options(options: Mapping[str, object], method: str) -> None:
    """Those that would change Stable Diffusion's picture pass only as None."""
    for name, value in options.items():
        if name not in UNSUPPORTED:
            raise TypeError(f"{method}() got an unexpected keyword argument {name!r}")
        if value is not None:
            raise ValueError(f"{name} steers a diffusion model and has no counterpart in NÜWA-LIP: leave it out.")


def _refuse_component(name: str) -> None:
    if name in COUNTERPARTS:
        raise AttributeError(f"NÜWA-LIP has no {name}: {COUNTERPARTS[name]}.")


def _is_text(value: object) -> bool:
    return isinstance(value, str) or (isinstance(value, list | tuple) and bool(value) and isinstance(value[0], str))


def _switch(name: str) -> Callable[..., None]:
    return lambda *_, **__: _mention_once(f"{name}()")


@functools.cache
def _mention_once(what: str) -> None:
    logger.warning(f"{what} has no effect: NÜWA-LIP draws tokens in small windows, and takes no diffusion steps.")
