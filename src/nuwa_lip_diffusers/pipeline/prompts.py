"""Prompts to token ids, as OpenAI's CLIP reads them, and to the text encoder's states."""

import html
from collections.abc import Sequence

import ftfy
import torch
from diffusers.utils import logging
from torch import Tensor
from transformers import CLIPTextConfig, CLIPTokenizer

logger = logging.get_logger("diffusers.nuwa_lip")  # under diffusers' logger, so that its verbosity setting applies

MAX_PROMPT_LENGTH = 100_000  # characters; the text encoder reads a few hundred at most


def tokenize(tokenizer: CLIPTokenizer, prompts: Sequence[str], config: CLIPTextConfig, *, warn: bool = True) -> Tensor:
    """Ids (len(prompts), T) for the text tower with `config`. Long prompts are cut, and padding is id 0."""
    if len(tokenizer) != config.vocab_size:
        raise ValueError(
            f"The tokenizer has {len(tokenizer)} pieces but its text encoder has {config.vocab_size}: "
            "pass the tokenizer that belongs to it, or prompt_embeds."
        )
    room = config.max_position_embeddings - 2
    # Padded by hand: id 0 is also a real piece, "!", which the tokenizer would split differently as its pad token.
    ids = torch.zeros(len(prompts), room + 2, dtype=torch.long)
    for row, prompt in zip(ids, prompts, strict=True):
        pieces = tokenizer(clean(prompt), add_special_tokens=False, verbose=False).input_ids
        if warn and len(pieces) > room:
            logger.warning(f"The model reads {room} word pieces of a prompt. Cut: {tokenizer.decode(pieces[room:])!r}")
        kept = [tokenizer.bos_token_id, *pieces[:room], tokenizer.eos_token_id]
        row[: len(kept)] = torch.tensor(kept)
    return ids


def clean(prompt: str) -> str:
    if not isinstance(prompt, str):
        raise ValueError(f"A prompt must be text, not {type(prompt).__name__}. The order is (image, mask, prompt).")
    if len(prompt) > MAX_PROMPT_LENGTH:
        raise ValueError(f"A prompt has {len(prompt):,} characters; the limit is {MAX_PROMPT_LENGTH:,}.")
    return " ".join(html.unescape(html.unescape(ftfy.fix_text(prompt))).split()).lower()
