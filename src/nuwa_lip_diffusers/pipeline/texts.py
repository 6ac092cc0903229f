"""The part of the pipeline that reads prompts, given as text or as embeddings."""

from collections.abc import Sequence
from typing import overload

import torch
from torch import Tensor
from transformers import CLIPModel, CLIPTextModel, CLIPTokenizer

from ..models import MPS2SModel
from .arguments import as_list, same_text
from .prompts import logger, tokenize
from .stable_diffusion import refuse_diffusion_options
from .wording import Prompting

Prompts = str | Sequence[str] | None


class TextReadingMixin:
    transformer: MPS2SModel
    text_encoder: CLIPTextModel
    tokenizer: CLIPTokenizer
    clip: CLIPModel | None
    clip_tokenizer: CLIPTokenizer | None
    _execution_device: torch.device

    @overload
    def encode_prompt(self, prompt: str | Sequence[str], device: torch.device | str | None = None) -> Tensor: ...

    @overload
    def encode_prompt(
        self,
        prompt: Prompts,
        device: torch.device | str | None,
        num_images_per_prompt: int,
        do_classifier_free_guidance: bool,
        negative_prompt: Prompts = None,
        prompt_embeds: Tensor | None = None,
        negative_prompt_embeds: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]: ...

    @torch.no_grad()
    def encode_prompt(
        self,
        prompt: Prompts,
        device: torch.device | str | None = None,
        num_images_per_prompt: int | None = None,
        do_classifier_free_guidance: bool | None = None,
        negative_prompt: Prompts = None,
        prompt_embeds: Tensor | None = None,
        negative_prompt_embeds: Tensor | None = None,
        **diffusion_only: float | None,
    ) -> Tensor | tuple[Tensor, Tensor | None]:
        """The text encoder's last hidden state, (prompts, T, text_dim): a value for `prompt_embeds`.

        With Stable Diffusion's further arguments it gives their pair: these states, and the negative prompts' or None.
        """
        refuse_diffusion_options(diffusion_only, "encode_prompt")
        device = torch.device(device or self._execution_device)
        states = self._text_states("prompt", prompt, prompt_embeds, device)
        further = num_images_per_prompt, do_classifier_free_guidance, negative_prompt, negative_prompt_embeds
        if all(argument is None for argument in further):
            return states
        copies, negative = num_images_per_prompt or 1, None
        if do_classifier_free_guidance is not False:
            negative = self._text_states("negative_prompt", negative_prompt, negative_prompt_embeds, device)
            if len(negative) not in (1, len(states)):
                raise ValueError(f"Got {len(negative)} negative prompts for {len(states)} prompts.")
            negative = negative.expand(len(states), -1, -1).repeat_interleave(copies, dim=0)
        return states.repeat_interleave(copies, dim=0), negative

    def _text_states(self, name: str, prompt: Prompts, embeds: Tensor | None, device: torch.device) -> Tensor:
        if embeds is None:
            ids = tokenize(self.tokenizer, _listed(prompt), self.text_encoder.config)
            return self.text_encoder(ids.to(device)).last_hidden_state
        if prompt is not None:
            raise ValueError(f"Pass {name} or {name}_embeds, not both.")
        text_dim = self.transformer.config.text_dim
        if embeds.ndim != 3 or embeds.shape[2] != text_dim:
            raise ValueError(f"{name}_embeds must be (prompts, positions, {text_dim}), not {tuple(embeds.shape)}.")
        return embeds.to(device)

    def _wording(
        self, prompt: Prompts, embeds: Tensor | None, prompting: Prompting, device: torch.device
    ) -> Sequence[str | None]:
        """Each prompt's text. Of embeddings, only the empty prompt's can be told; the others are None."""
        if embeds is not None:
            if self.text_encoder is None or self.tokenizer is None:
                return [None]
            [empty] = self.encode_prompt("", device)
            return ["" if same_text(states, empty) else None for states in embeds.to(device)]
        prompts = _listed(prompt)
        for text in dict.fromkeys(prompts):
            if words := prompting.unknown_words(text, self.tokenizer):
                logger.warning(
                    f"The model probably does not know {', '.join(map(repr, words))}, and may paint background "
                    "instead. Name an everyday thing in English, or leave the prompt empty to remove something."
                )
        return prompts

    def _ranking_ids(self, prompt: Prompts, embeds: Tensor | None) -> list[Tensor | None]:
        if self.clip is None or embeds is not None:
            raise ValueError(
                "num_candidates above 1 keeps CLIP's best fill, so it needs a prompt as text, "
                "and a pipeline loaded with clip= and clip_tokenizer=."
            )
        tokenizer = self.tokenizer if self.clip_tokenizer is None else self.clip_tokenizer
        return list(tokenize(tokenizer, _listed(prompt), self.clip.config.text_config, warn=False))


def _listed(prompt: Prompts) -> list[str]:
    prompts: list[str] = as_list("" if prompt is None else prompt)
    if not prompts:
        raise ValueError("The list of prompts is empty.")
    return prompts
