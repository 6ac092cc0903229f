"""The state of a sampling run and the decoder pass that advances it.

Each hole cell gets its Gumbel noise once, which makes its token a fixed function of the cells before it. A pass
redraws a run of cells from guesses of their predecessors. Up to and including the first cell that changed, every
cell saw the right predecessors and is final; the rest are the next guesses.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

import torch
from torch import Tensor

from ..models import Context, KeyValueCache, MPS2SModel

MAX_WIDTH = 128  # slots in one pass


@dataclass(frozen=True)
class SamplingOptions:
    top_k: int
    temperature: float
    guidance_scale: float
    lookahead: int | None = None  # cells guessed in each pass; None suits the device and the batch

    def __post_init__(self) -> None:
        if not isinstance(self.top_k, Integral) or self.top_k < 1:
            raise ValueError(f"top_k must be a whole number from 1, not {self.top_k!r}.")
        if not 0 <= self.temperature < math.inf:
            raise ValueError(f"temperature must be 0 or more, not {self.temperature!r}.")
        if not math.isfinite(self.guidance_scale):
            raise ValueError(f"guidance_scale must be finite, not {self.guidance_scale!r}.")
        if self.lookahead is not None and self.lookahead not in range(1, MAX_WIDTH + 1):
            raise ValueError(f"lookahead must be a whole number from 1 to {MAX_WIDTH}, not {self.lookahead!r}.")


def draw_noise(cell_mask: Tensor, codebook_size: int, generators: Sequence[torch.Generator | None]) -> Tensor:
    """Gumbel noise (samples, N, codebook_size) for the hole cells of `cell_mask` (samples, G, G), a generator each."""
    noise = torch.zeros(*cell_mask.flatten(1).shape, codebook_size, device=cell_mask.device)
    for sample, hole, generator in zip(noise, cell_mask.flatten(1), generators, strict=True):
        source = generator.device if generator else noise.device
        uniform = torch.rand(int(hole.sum()), codebook_size, generator=generator, device=source).to(noise.device)
        sample[hole] = -(-uniform.clamp(min=2**-25).log()).log()  # `rand` can give 0, which would veto a token
    return noise


@dataclass
class Draft:
    """Several samples of each image in `context`. With two texts an image, the second is the negative prompt.

    Tensors only ever change in place, so that a CUDA graph can replay `advance`.
    """

    tokens: Tensor  # (samples, G, G) int64: final before the cursor, guesses from there on
    cell_mask: Tensor  # (samples, G, G) bool
    noise: Tensor  # (samples, N, codebook_size), already scaled by the temperature
    cursor: Tensor  # (samples, 1) int64, the first cell that is not final; each sample keeps its own pace
    finite: Tensor  # () bool, whether all logits so far were
    guidance_scale: Tensor  # ()
    top_k: int
    texts: int  # decoder rows for each sample
    context: Context
    cache: KeyValueCache
    lean: Tensor | None = None  # (samples, N, codebook_size), added to the guided logits before top-k

    @classmethod
    def start(
        cls,
        model: MPS2SModel,
        context: Context,
        tokens: Tensor,
        cell_mask: Tensor,
        noise: Tensor,
        settings: SamplingOptions,
        lean: Tensor | None = None,
    ) -> "Draft":
        texts = 1 if context.text_bias is None else len(context.text_bias)
        return cls(
            tokens=torch.where(cell_mask, noise.argmax(-1).view_as(tokens), tokens).contiguous(),
            cell_mask=cell_mask.contiguous(),
            noise=noise * settings.temperature,
            cursor=tokens.new_zeros(len(tokens), 1),
            finite=cell_mask.new_ones(()),
            guidance_scale=noise.new_tensor(settings.guidance_scale),
            top_k=min(settings.top_k, noise.shape[-1]),
            texts=texts,
            context=context,
            cache=model.new_cache(context, len(tokens) * texts, MAX_WIDTH),
            lean=lean,
        )

    def advance(self, model: MPS2SModel, width: int, horizon: int | None = None) -> None:
        """Run `width` slots from each cursor, without waiting for the device. Finished samples stay as they are."""
        tokens, hole = self.tokens.flatten(1), self.cell_mask.flatten(1)
        slots = self.cursor.clamp(max=tokens.shape[1] - width) + torch.arange(width, device=tokens.device)
        rows = [part.repeat_interleave(self.texts, dim=0) for part in (self.tokens, self.cell_mask, slots)]
        logits = model(rows[0], rows[1], self.context, rows[2], self.cache, horizon, stage="decode")
        if self.texts == 2:
            logits = torch.lerp(logits[1::2], logits[::2], self.guidance_scale)
        self.finite &= logits.sum().isfinite()
        if self.lean is not None:
            logits = logits + self.lean.take_along_dim(slots[..., None], dim=1)

        scores, choices = logits.topk(self.top_k, sorted=False)
        guesses = tokens.gather(1, slots)
        drawn = torch.where(hole.gather(1, slots) & (slots >= self.cursor), self._draw(scores, choices, slots), guesses)
        tokens.scatter_(1, slots, drawn)
        self.cursor.copy_(torch.where(drawn != guesses, slots, slots[:, -1:]).amin(1, keepdim=True) + 1)

    def _draw(self, scores: Tensor, choices: Tensor, cells: Tensor) -> Tensor:
        """The Gumbel-max draw for `cells` (samples, width) among `choices` with `scores` (samples, width, top_k)."""
        samples = torch.arange(len(cells), device=cells.device)[:, None, None]
        best = (scores + self.noise[samples, cells[..., None], choices]).argmax(-1, keepdim=True)
        return choices.gather(-1, best)[..., 0]
