"""The pipeline: checks the arguments and wires photos, prompts and models together."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Self
from weakref import WeakKeyDictionary

import torch
from diffusers.utils import BaseOutput
from torch import Tensor
from transformers import CLIPImageProcessorPil, CLIPModel, CLIPTextModel, CLIPTokenizer, PreTrainedModel

from ..compositing import Intent
from ..hub.lora import NuwaLipLoraMixin
from ..hub.pipeline import HubPipeline, register_with_diffusers
from ..models import DFVQGANModel, MPS2SModel
from ..photos import ImageInput, MaskInput, read_masks, read_photos
from ..sampling import SamplingOptions, graphs_for, release_graphs
from .arguments import Generators, plan_jobs, require_among, require_counts
from .filling import fill_canvases, finish
from .outputs import OUTPUT_TYPES, Images, OutputType, black_out_unsafe, convert, resize
from .painter import Painter
from .planning import EditPlanner
from .progress import Callback, ProgressReporter
from .stable_diffusion import StableDiffusionLookalike, accept_stable_diffusion_calls
from .strength import check_strength
from .texts import Prompts, TextReadingMixin
from .wording import Prompting

# Offload hooks and CUDA graphs belong to the model, which pipelines can share, so calls take turns by model.
_turns: WeakKeyDictionary[MPS2SModel, threading.RLock] = WeakKeyDictionary()
# And by GPU: while one call records a graph, no other can draw from that GPU's random generator.
_gpu_turns: dict[torch.device, threading.RLock] = {}


@dataclass
class NuwaLipPipelineOutput(BaseOutput):
    """`images` in the form that `output_type` asked for; `nsfw_content_detected` is None without a safety checker."""

    images: Any  # a union would make every caller narrow it
    nsfw_content_detected: list[bool] | None = None


class NuwaLipInpaintPipeline(StableDiffusionLookalike, TextReadingMixin, HubPipeline, NuwaLipLoraMixin):
    """Text-guided inpainting with NÜWA-LIP. docs/api.md describes every component and argument.

    `guidance_scale`, `top_k`, `temperature` and `num_candidates` are the checkpoint's defaults for a call.
    `prompting` (see `Prompting`) and `connection_reach` suit it to real photos; without them it runs as published.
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
        prompting: dict | None = None,  # diffusers warns on loading if a dict has its types spelt out
        connection_reach: int | None = None,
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
            prompting=prompting,
            connection_reach=connection_reach,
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

    @accept_stable_diffusion_calls
    @torch.no_grad()
    def __call__(
        self,
        image: ImageInput,
        mask_image: MaskInput,
        prompt: Prompts = None,
        *,
        negative_prompt: Prompts = None,
        strength: float = 1.0,
        guidance_scale: float | None = None,
        top_k: int | None = None,
        temperature: float | None = None,
        num_candidates: int | None = None,
        num_images_per_prompt: int = 1,
        generator: Generators = None,
        prompt_embeds: Tensor | None = None,
        negative_prompt_embeds: Tensor | None = None,
        padding_mask_crop: int | None = None,
        window_size: int | None = None,
        mask_grow: int = 0,
        paste_back: bool = True,
        detail: bool = True,
        height: int | None = None,
        width: int | None = None,
        lookahead: int | None = None,
        output_type: OutputType = "pil",
        return_dict: bool = True,
        callback_on_step_end: Callback | None = None,
        callback_on_step_end_tensor_inputs: Sequence[str] = ("latents",),
    ) -> NuwaLipPipelineOutput | tuple[Any, list[bool] | None]:
        """Repaint the white part of `mask_image` in `image` so that it matches `prompt`, or without one, remove it.

        Each of the three is one value or a list; a single value serves the whole batch. By default the result has
        the photo's size, and every pixel outside the mask is the input's.
        """
        sampling = SamplingOptions(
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
        check_strength(strength)
        self._check_components()
        tokens_only, prompting = output_type == "latent", Prompting(**self.config.prompting or {})
        side = self.transformer.config.image_size
        plan_edit = EditPlanner(
            side, prompting, window_size, padding_mask_crop, strength, paste_back, detail, tokens_only
        )
        guidance = dict.fromkeys(Intent, sampling.guidance_scale)
        if guidance_scale is None and prompting.background_guidance is not None:
            mild = min(prompting.background_guidance, sampling.guidance_scale)
            guidance |= {Intent.REMOVE: mild, Intent.BACKGROUND: mild}
        pairs = read_masks(mask_image, read_photos(image), grow=mask_grow)

        device = self._execution_device  # found by a walk over every layer, so only once
        with self._turn(device):
            clip_ids = self._ranking_ids(prompt, prompt_embeds) if num_candidates > 1 else [None]
            texts = {"prompt_embeds": self._text_states("prompt", prompt, prompt_embeds, device)}
            if sampling.guidance_scale > 1:
                texts["negative_prompt_embeds"] = self._text_states(
                    "negative_prompt", negative_prompt, negative_prompt_embeds, device
                )
            prompts = self._wording(prompt, prompt_embeds, prompting, device)
            jobs = plan_jobs(pairs, prompts, texts, clip_ids, plan_edit, guidance, num_images_per_prompt, generator)

            graphs = graphs_for(self.transformer, self.vqvae, self._fused_kernels)
            reach = self.config.connection_reach if paste_back else None
            models = self.vqvae, self.transformer, self.clip
            painter = Painter(*models, device, graphs, sampling, num_candidates, strength, reach, tokens_only)
            with self.progress_bar(total=self.num_timesteps) as bar:
                tokens = fill_canvases(jobs, painter, ProgressReporter(self, bar, callback_on_step_end, watched, texts))
                bar.update(self.num_timesteps - bar.n)  # healing may have left nothing to sample

            images: Images
            if tokens_only:
                images, unsafe = torch.cat(tokens), None
            else:
                photos = [resize(photo, width, height) for photo in finish(jobs, strength, detail, device)]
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


register_with_diffusers(NuwaLipInpaintPipeline)
