"""Running the models on one batch of square windows."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import CLIPModel

from ..compositing.views import View
from ..models import DFVQGANModel, Encoding, MPS2SModel, shrink_mask
from ..sampling import Draft, Graphs, SamplingOptions, draw_noise, sample_tokens
from .jobs import SAMPLES_PER_BATCH, Batch, Job
from .progress import Watch, within
from .ranking import clip_similarity
from .strength import lean_towards


class Fills(NamedTuple):
    """For each window of a batch, and each of its samples."""

    tokens: Tensor  # (windows, samples, G, G)
    pixels: Tensor | None  # (windows, samples, 3, S, S) float32 in [-1, 1]


@dataclass(frozen=True)
class Painter:
    vqvae: DFVQGANModel
    transformer: MPS2SModel
    clip: CLIPModel | None
    device: torch.device
    graphs: Graphs | None
    sampling: SamplingOptions
    num_candidates: int
    strength: float
    connection_reach: int | None  # in the model's pixels; None connects everywhere, as published
    tokens_only: bool

    def paint(self, batch: Batch, watch: Watch) -> Fills:
        """The best candidate for each of the jobs' canvases."""
        best = self._draw(batch, min(self.num_candidates, SAMPLES_PER_BATCH), _part(watch, 0, self.num_candidates))
        for drawn in range(SAMPLES_PER_BATCH, self.num_candidates, SAMPLES_PER_BATCH):  # only ever for one canvas
            more = min(self.num_candidates - drawn, SAMPLES_PER_BATCH)
            rival = self._draw(batch, more, _part(watch, drawn, self.num_candidates))
            assert best.pixels is not None and rival.pixels is not None
            both = Fills(torch.cat([best.tokens, rival.tokens], 1), torch.cat([best.pixels, rival.pixels], 1))
            best = self._keep_best(batch, both, 2)
        return best

    def _draw(self, batch: Batch, candidates: int, watch: Watch) -> Fills:
        tokens, encoding = self._sample(batch, candidates, watch)
        if self.tokens_only and self.num_candidates == 1:
            return Fills(tokens, None)
        fills = Fills(tokens, self._decode(tokens, encoding))
        return fills if candidates == 1 else self._keep_best(batch, fills, candidates)

    def _sample(self, batch: Batch, candidates: int, watch: Watch) -> tuple[Tensor, Encoding]:
        """Every candidate's tokens (windows, samples, G, G), and the windows' encoding."""
        jobs = [job for job, _ in batch]
        pixels, mask = self._to_device([job.canvases[0].view(window) for job, window in batch])
        noise = self._noise(jobs, mask, candidates)  # first, since it waits for the device, and the encoders need not
        encoding = self._run(self.vqvae, pixels.to(self.vqvae.dtype), mask, known_only=True, stage="encode")
        lean = self._lean(batch, mask) if self.strength < 1 else None
        draft = self._draft(jobs, encoding, pixels, noise, lean)
        del noise  # the draft has its own copy
        with ThreadPoolExecutor(1) as spare_time:  # the host's, while the device samples
            for job, window in () if self.tokens_only else batch:
                for canvas in job.canvases:
                    spare_time.submit(canvas.prepare, window)
            stop = lambda share: watch(share, draft.tokens)  # noqa: E731
            sample_tokens(self.transformer, draft, self.sampling.lookahead, stop, self.graphs)
        _require_finite(encoding.latents.isfinite().all(), "vqvae", self.vqvae.dtype)
        _require_finite(draft.finite, "transformer or text_encoder", self.transformer.dtype)
        # A copy, since the next draft may move into this one's memory.
        return draft.tokens.clone().unflatten(0, (len(jobs), -1)), encoding

    def _to_device(self, views: list[View]) -> tuple[Tensor, Tensor]:
        """Blanked pixels (windows, 3, S, S), and where they are unknown (windows, S, S)."""
        pixels = torch.from_numpy(np.stack([view.for_model for view in views])).to(self.device)
        return pixels.permute(0, 3, 1, 2), torch.from_numpy(np.stack([view.unknown for view in views])).to(self.device)

    def _noise(self, jobs: list[Job], mask: Tensor, candidates: int) -> Tensor:
        generators = [generator for job in jobs for generator in job.generators for _ in range(candidates)]
        cell_mask = shrink_mask(mask, self.vqvae.cell_size).repeat_interleave(len(generators) // len(jobs), dim=0)
        return draw_noise(cell_mask, self.transformer.config.codebook_size, generators)

    def _lean(self, batch: Batch, mask: Tensor) -> Tensor:
        """(windows, N, codebook_size). This is the only place where a model sees what lies under the mask."""
        pixels, hidden = self._to_device([job.edit.intact_view(window) for job, window in batch])
        latents = self._run(self.vqvae, pixels.to(self.vqvae.dtype), mask, stage="encode").latents
        codes = self.vqvae(torch.arange(self.vqvae.config.codebook_size, device=self.device), stage="look_up")
        visible = ~shrink_mask(hidden, self.vqvae.cell_size).flatten(1)
        return lean_towards(latents, codes, self.strength, batch[0][0].guidance_scale) * visible[..., None]

    def _draft(self, jobs: list[Job], encoding: Encoding, pixels: Tensor, noise: Tensor, lean: Tensor | None) -> Draft:
        model, dtype, cells = self.transformer, self.transformer.dtype, (encoding.tokens, encoding.cell_mask)
        texts = torch.stack([job.text_states for job in jobs]).to(self.device, dtype)
        context = self._run(model, *cells, pixels.to(dtype), texts, stage="encode")
        samples = len(noise) // len(jobs)
        tokens, cell_mask = (part.repeat_interleave(samples, dim=0) for part in cells)
        lean = None if lean is None else lean.repeat_interleave(samples, dim=0)
        sampling = replace(self.sampling, guidance_scale=jobs[0].guidance_scale)
        return Draft.start(model, context, tokens, cell_mask, noise, sampling, lean)

    def _decode(self, tokens: Tensor, encoding: Encoding) -> Tensor:
        if self.connection_reach is not None:
            cell, reach = self.vqvae.cell_size, self.connection_reach // self.vqvae.cell_size
            far = F.max_pool2d(encoding.cell_mask.float(), 2 * reach + 1, stride=1, padding=reach) == 0
            encoding = replace(encoding, mask=encoding.mask | far.repeat_interleave(cell, 1).repeat_interleave(cell, 2))
        # One sample of every window at a time, so that all of them share the encoder's features.
        pixels = torch.stack([self._run(self.vqvae, codes, encoding, stage="decode") for codes in tokens.unbind(1)], 1)
        _require_finite(pixels.isfinite().all(), "vqvae", self.vqvae.dtype)
        return pixels.float().clamp(-1, 1)

    def _keep_best(self, batch: Batch, fills: Fills, candidates: int) -> Fills:
        """CLIP's choice from each run of `candidates` samples."""
        assert self.clip is not None and fills.pixels is not None
        text_ids = torch.stack([job.clip_ids for job, _ in batch if job.clip_ids is not None]).to(self.device)
        scores = clip_similarity(self.clip, text_ids, fills.pixels).unflatten(1, (-1, candidates))
        _require_finite(scores.isfinite().all(), "clip", self.clip.dtype)
        windows = torch.arange(len(batch), device=scores.device)[:, None]
        best = scores.argmax(-1) + candidates * torch.arange(scores.shape[1], device=scores.device)
        return Fills(fills.tokens[windows, best], fills.pixels[windows, best])

    def _run(self, model: nn.Module, *inputs: Tensor | Encoding, **options: str | bool) -> Any:
        return self.graphs.run(model, *inputs, **options) if self.graphs else model(*inputs, **options)


def _part(watch: Watch, drawn: int, candidates: int) -> Watch:
    """For the candidates from `drawn` on that fit one batch."""
    return within(watch, drawn / candidates, min(1, (drawn + SAMPLES_PER_BATCH) / candidates))


def _require_finite(finite: Tensor, component: str, dtype: torch.dtype) -> None:
    if not finite:
        advice = "its weights may be damaged" if dtype == torch.float32 else "load it with dtype=torch.float32"
        raise FloatingPointError(f"The {component} gave values that are not finite in {dtype}: {advice}.")
