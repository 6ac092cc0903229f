"""Running the models on batches of square windows until every canvas is filled."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import CLIPModel

from ..compositing import Canvas, Window
from ..models import DFVQGANModel, Encoding, MPS2SModel, blank, shrink_mask
from ..sampling import Draft, Graphs, SamplingOptions, draw_noise, sample_tokens
from .ranking import clip_similarity

SAMPLES_PER_BATCH = 8  # bounds device memory, however many windows a photo needs


@dataclass(frozen=True)
class Job:
    """One photo, mask and prompt, and the results wanted of it."""

    canvases: list[Canvas]
    generators: list[torch.Generator | None]  # one for each canvas
    text_states: Tensor  # (1, T, text_dim), or (2, T, text_dim) with the negative prompt second
    clip_ids: Tensor | None  # (T,), the prompt for ranking


@dataclass(frozen=True)
class Painter:
    """`watch(finished share, tokens so far)` is called as sampling goes on, and returns whether to stop it."""

    vqvae: DFVQGANModel
    transformer: MPS2SModel
    clip: CLIPModel | None
    device: torch.device
    settings: SamplingOptions
    num_candidates: int
    watch: Callable[[float, Tensor], bool]
    graphs: Graphs | None

    def paint(self, jobs: Sequence[Job], tokens_only: bool) -> list[Tensor]:
        """Fill the canvases, unless `tokens_only`. Returns the tokens (canvases, G, G) of each window."""
        windows = sum(len(windows) * len(job.canvases) for job in jobs for windows in job.canvases[0].rounds)
        all_tokens: list[Tensor] = []
        done = 0
        for batch in self._batches(jobs):
            size = sum(len(job.canvases) for job, _ in batch)
            tokens, pictures = self._fill(batch, tokens_only, shares=(done / windows, (done + size) / windows))
            done += size
            all_tokens.extend(tokens)
            if pictures is not None and not tokens_only:
                for (job, window), fills in zip(batch, pictures.permute(0, 1, 3, 4, 2).cpu().numpy(), strict=True):
                    for canvas, fill in zip(job.canvases, fills, strict=True):
                        canvas.paste(window, fill)
        return all_tokens

    def _batches(self, jobs: Sequence[Job]) -> Iterator[list[tuple[Job, Window]]]:
        for round_index in count():
            unfinished = [job for job in jobs if round_index < len(job.canvases[0].rounds)]
            if not unfinished:
                return
            if round_index == 1:  # From here on a job's canvases differ, so they no longer share the encoders' work.
                jobs = unfinished = [
                    Job([canvas], [generator], job.text_states, job.clip_ids)
                    for job in unfinished
                    for canvas, generator in zip(job.canvases, job.generators, strict=True)
                ]
            tasks = [(job, window) for job in unfinished for window in job.canvases[0].rounds[round_index]]
            size = max(1, SAMPLES_PER_BATCH // (len(unfinished[0].canvases) * self.num_candidates))
            yield from (tasks[start : start + size] for start in range(0, len(tasks), size))

    def _fill(
        self, batch: list[tuple[Job, Window]], tokens_only: bool, shares: tuple[float, float]
    ) -> tuple[Tensor, Tensor | None]:
        """The best candidate's tokens (windows, canvases, G, G) and pixels (windows, canvases, 3, S, S)."""
        jobs = [job for job, _ in batch]
        tokens, encoding = self._sample(batch, tokens_only, shares)
        if tokens_only and self.num_candidates == 1:
            return tokens, None

        # One sample of every window at a time, so that all of them share the encoder's features.
        decoded = [self._run(self.vqvae, codes, encoding, stage="decode") for codes in tokens.unbind(1)]
        pictures = torch.stack(decoded, dim=1)
        _require_finite(pictures.isfinite().all(), "vqvae", self.vqvae)
        pictures = pictures.float().clamp(-1, 1)
        if self.num_candidates == 1:
            return tokens, pictures
        best = self._rank(jobs, pictures)
        windows = torch.arange(len(jobs), device=best.device)[:, None]
        return tokens[windows, best], pictures[windows, best]

    def _sample(
        self, batch: list[tuple[Job, Window]], tokens_only: bool, shares: tuple[float, float]
    ) -> tuple[Tensor, Encoding]:
        """Every candidate's tokens (windows, samples, G, G), and the windows' encoding."""
        jobs = [job for job, _ in batch]
        crops, holes = zip(*(job.canvases[0].crop(window) for job, window in batch), strict=True)
        mask = torch.from_numpy(np.stack(holes)).to(self.device)
        pixels = blank(torch.from_numpy(np.stack(crops)).to(self.device).permute(0, 3, 1, 2), mask)
        noise = self._noise(jobs, mask)  # first, since it waits for the device, and the encoders need not

        encoding: Encoding = self._run(self.vqvae, pixels.to(self.vqvae.dtype), mask, known_only=True, stage="encode")
        draft = self._draft(jobs, encoding, pixels, noise)
        del noise  # the draft has its own copy
        with ThreadPoolExecutor(1) as spare_time:  # the host's, while the device samples
            for job, window in () if tokens_only else batch:
                for canvas in job.canvases:
                    spare_time.submit(canvas.prepare, window)
            tokens = self._settle(draft, shares).unflatten(0, (len(jobs), -1))
        _require_finite(encoding.latents.isfinite().all(), "vqvae", self.vqvae)
        _require_finite(draft.finite, "transformer or text_encoder", self.transformer)
        return tokens, encoding

    def _noise(self, jobs: list[Job], mask: Tensor) -> Tensor:
        generators = [generator for job in jobs for generator in job.generators for _ in range(self.num_candidates)]
        cell_mask = shrink_mask(mask, self.vqvae.cell_size).repeat_interleave(len(generators) // len(jobs), dim=0)
        return draw_noise(cell_mask, self.transformer.config.codebook_size, generators)

    def _draft(self, jobs: list[Job], encoding: Encoding, pixels: Tensor, noise: Tensor) -> Draft:
        model, dtype, cells = self.transformer, self.transformer.dtype, (encoding.tokens, encoding.cell_mask)
        texts = torch.stack([job.text_states for job in jobs]).to(self.device, dtype)
        context = self._run(model, *cells, pixels.to(dtype), texts, stage="encode")
        tokens, cell_mask = (part.repeat_interleave(len(noise) // len(jobs), dim=0) for part in cells)
        return Draft.start(model, context, tokens, cell_mask, noise, self.settings)

    def _settle(self, draft: Draft, shares: tuple[float, float]) -> Tensor:
        def stop(share: float) -> bool:
            return self.watch(shares[0] + share * (shares[1] - shares[0]), draft.tokens)

        sample_tokens(self.transformer, draft, self.settings.lookahead, stop, self.graphs)
        return draft.tokens.clone()  # the next draft may move into this one's memory

    def _run(self, model: nn.Module, *inputs: Any, **options: Any) -> Any:
        return self.graphs.run(model, *inputs, **options) if self.graphs else model(*inputs, **options)

    def _rank(self, jobs: list[Job], pictures: Tensor) -> Tensor:
        """For each window and canvas, the index of its best candidate among the window's samples."""
        assert self.clip is not None
        text_ids = torch.stack([job.clip_ids for job in jobs if job.clip_ids is not None]).to(self.device)
        scores = clip_similarity(self.clip, text_ids, pictures).unflatten(1, (-1, self.num_candidates))
        _require_finite(scores.isfinite().all(), "clip", self.clip)
        return scores.argmax(-1) + self.num_candidates * torch.arange(scores.shape[1], device=scores.device)


def _require_finite(finite: Tensor, component: str, model: Any) -> None:
    if not finite:
        dtype = model.dtype
        advice = "its weights may be damaged" if dtype == torch.float32 else "load it with dtype=torch.float32"
        raise FloatingPointError(f"The {component} gave values that are not finite in {dtype}: {advice}.")
