"""The pipeline: checks the arguments and wires photos, prompts and models together."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Self
from weakref import WeakKeyDictionary

import torch
from diffusers.utils import BaseOutput
from torch import Tensor
from transformers import CLIPImageProcessorPil, CLIPModel, CLIPTextModel, CLIPTokenizer, PreTrainedModel

from ..compositing import Canvas
from ..hub.lora import NuwaLipLoraMixin
from ..hub.pipeline import HubPipeline, register_with_diffusers
from ..models import DFVQGANModel, MPS2SModel
from ..photos import read_masks, read_photos
from ..sampling import SamplingOptions, graphs_for, release_graphs
from .arguments import as_list, plan_jobs, require_among, require_counts
from .outputs import OUTPUT_TYPES, black_out_unsafe, convert, resize
from .painter import Painter
from .progress import Callback, ProgressReporter
from .prompts import tokenize
from .stable_diffusion import accept_stable_diffusion_calls

Prompts = str | Sequence[str] | None

# Offload hooks and CUDA graphs belong to the model, which pipelines can share, so calls take turns by model.
_turns: WeakKeyDictionary[MPS2SModel, threading.RLock] = WeakKeyDictionary()
# And by GPU: while one call records a graph, no other can draw from that GPU's random generator.
_gpu_turns: dict[torch.device, threading.RLock] = {}


@dataclass
class NuwaLipPipelineOutput(BaseOutput):
    """`images` in the form that `output_type` asked for; `nsfw_content_detected` is None without a safety checker."""

    images: Any
    nsfw_content_detected: list[bool] | None = None


class NuwaLipInpaintPipeline(HubPipeline, NuwaLipLoraMixin):
    """Text-guided inpainting with NÜWA-LIP. docs/api.md describes every component and argument.

    `guidance_scale`, `top_k`, `temperature` and `num_candidates` are the checkpoint's defaults for a call.
    """

    model_cpu_offload_seq = "text_encoder->transformer->vqvae->clip"
    _optional_components = ["clip", "clip_tokenizer", "safety_checker", "feature_extractor"]
    _exclude_from_cpu_offload = ["safety_checker"]
    _callback_tensor_inputs = ["latents", "prompt_embeds", "negative_prompt_embeds"]
    _interrupt = False
    _fused_kernels = True
    num_timesteps = 1000  # a callback's `timestep` falls from here to 0

    def __init__(
        self,
        vqvae: DFVQGANModel,
        transformer: MPS2SModel,
        text_encoder: CLIPTextModel,
        tokenizer: CLIPTokenizer,
        clip: CLIPModel | None = None,
        clip_tokenizer: CLIPTokenizer | None = None,
        safety_checker: PreTrainedModel | None = None,
        feature_extractor: CLIPImageProcessorPil | None = None,
        guidance_scale: float = 1.0,
        top_k: int = 128,
        temperature: float = 1.0,
        num_candidates: int = 1,
        card: dict | None = None,
    ) -> None:
        super().__init__()
        self.register_modules(
            vqvae=vqvae,
            transformer=transformer,
            text_encoder=text_encoder,
            tokenizer=tokenizer,
            clip=clip,
            clip_tokenizer=clip_tokenizer,
            safety_checker=safety_checker,
            feature_extractor=feature_extractor,
        )
        self.register_to_config(
            guidance_scale=guidance_scale,
            top_k=top_k,
            temperature=temperature,
            num_candidates=num_candidates,
            card=card,
        )
        self._check_components()
        self._check_loaded_weights()

    @property
    def interrupt(self) -> bool:
        return self._interrupt

    def to(self, *args: Any, **options: Any) -> Self:
        release_graphs(self.transformer)  # or `to("cpu")` would leave their memory on the GPU
        return super().to(*args, **options)

    def enable_fused_kernels(self) -> None:
        """Sample with our Triton kernels where they apply, which is the default. See docs/speed.md."""
        self._fused_kernels = True

    def disable_fused_kernels(self) -> None:
        """Sample with PyTorch's own operations: slower, but with nothing to compile first."""
        self._fused_kernels = False

    @torch.no_grad()
    def encode_prompt(self, prompt: str | Sequence[str], device: torch.device | None = None) -> Tensor:
        """The text encoder's last hidden state, (prompts, T, text_dim): a value for `prompt_embeds`."""
        if not as_list(prompt):
            raise ValueError("The list of prompts is empty.")
        ids = tokenize(self.tokenizer, as_list(prompt), self.text_encoder.config)
        return self.text_encoder(ids.to(device or self._execution_device)).last_hidden_state

    @accept_stable_diffusion_calls
    @torch.no_grad()
    def __call__(
        self,
        image: Any,
        mask_image: Any,
        prompt: Prompts = None,
        *,
        negative_prompt: Prompts = None,
        guidance_scale: float | None = None,
        top_k: int | None = None,
        temperature: float | None = None,
        num_candidates: int | None = None,
        num_images_per_prompt: int = 1,
        generator: torch.Generator | Sequence[torch.Generator] | None = None,
        prompt_embeds: Tensor | None = None,
        negative_prompt_embeds: Tensor | None = None,
        padding_mask_crop: int | None = None,
        mask_grow: int = 0,
        paste_back: bool = True,
        height: int | None = None,
        width: int | None = None,
        lookahead: int | None = None,
        output_type: str = "pil",
        return_dict: bool = True,
        callback_on_step_end: Callback | None = None,
        callback_on_step_end_tensor_inputs: Sequence[str] = ("latents",),
    ) -> NuwaLipPipelineOutput | tuple[Any, list[bool] | None]:
        """Repaint the white part of `mask_image` in `image` so that it matches `prompt`.

        Each of the three is one value or a list; a single value serves the whole batch. By default the result has
        the photo's size, and every pixel outside the mask is the input's.
        """
        settings = SamplingOptions(
            self.config.top_k if top_k is None else top_k,
            self.config.temperature if temperature is None else temperature,
            self.config.guidance_scale if guidance_scale is None else guidance_scale,
            lookahead,
        )
        if num_candidates is None:
            num_candidates = self.config.num_candidates if self.clip is not None and prompt_embeds is None else 1
        require_counts(
            num_candidates=num_candidates, num_images_per_prompt=num_images_per_prompt, height=height, width=width
        )
        require_among("output_type", [output_type], OUTPUT_TYPES)
        watched = getattr(callback_on_step_end, "tensor_inputs", callback_on_step_end_tensor_inputs)
        require_among("callback_on_step_end_tensor_inputs", watched, self._callback_tensor_inputs)
        self._check_components()
        tokens_only = output_type == "latent"
        pairs = read_masks(mask_image, read_photos(image), grow=mask_grow)
        side = self.transformer.config.image_size
        new_canvas = partial(
            Canvas, side=side, margin=padding_mask_crop, paste_back=paste_back, single_window=tokens_only
        )

        device = self._execution_device  # found by a walk over every layer, so only once
        with self._turn(device):
            clip_ids = self._ranking_ids(prompt, prompt_embeds) if num_candidates > 1 else [None]
            texts = {"prompt_embeds": self._text_states("prompt", prompt, prompt_embeds, device)}
            if settings.guidance_scale > 1:
                texts["negative_prompt_embeds"] = self._text_states(
                    "negative_prompt", negative_prompt, negative_prompt_embeds, device
                )
            jobs = plan_jobs(pairs, texts, clip_ids, new_canvas, num_images_per_prompt, generator)

            with self.progress_bar(total=self.num_timesteps) as bar:
                watcher = ProgressReporter(self, bar, callback_on_step_end, watched, texts)
                models = self.vqvae, self.transformer, self.clip
                graphs = graphs_for(self.transformer, self.vqvae, self._fused_kernels)
                painter = Painter(*models, device, settings, num_candidates, watcher, graphs)
                tokens = painter.paint(jobs, tokens_only)

            if tokens_only:
                images, unsafe = torch.cat(tokens), None
            else:
                photos = [resize(canvas.result(), width, height) for job in jobs for canvas in job.canvases]
                photos, unsafe = black_out_unsafe(photos, self.safety_checker, self.feature_extractor)
                images = convert(photos, output_type, device)
        return NuwaLipPipelineOutput(images, unsafe) if return_dict else (images, unsafe)

    @contextmanager
    def _turn(self, device: torch.device) -> Iterator[None]:
        gpu_turn = _gpu_turns.setdefault(device, threading.RLock()) if device.type == "cuda" else nullcontext()
        with gpu_turn, _turns.setdefault(self.transformer, threading.RLock()):
            self._interrupt = False
            try:
                yield
            finally:
                self.maybe_free_model_hooks()

    def _text_states(self, name: str, prompt: Prompts, embeds: Tensor | None, device: torch.device) -> Tensor:
        if embeds is None:
            return self.encode_prompt("" if prompt is None else prompt, device)
        if prompt is not None:
            raise ValueError(f"Pass {name} or {name}_embeds, not both.")
        text_dim = self.transformer.config.text_dim
        if embeds.ndim != 3 or embeds.shape[2] != text_dim:
            raise ValueError(f"{name}_embeds must be (prompts, positions, {text_dim}), not {tuple(embeds.shape)}.")
        return embeds.to(device)

    def _ranking_ids(self, prompt: Prompts, embeds: Tensor | None) -> list[Tensor | None]:
        if self.clip is None or embeds is not None:
            raise ValueError(
                "num_candidates above 1 keeps CLIP's best fill, so it needs a prompt as text, "
                "and a pipeline loaded with clip= and clip_tokenizer=."
            )
        tokenizer = self.tokenizer if self.clip_tokenizer is None else self.clip_tokenizer
        return list(tokenize(tokenizer, as_list(prompt or ""), self.clip.config.text_config, warn=False))


register_with_diffusers(NuwaLipInpaintPipeline)
