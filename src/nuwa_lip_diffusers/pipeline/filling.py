"""Carrying out a call's jobs: filling their windows round by round, and finishing each photo."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ..compositing.detail import add_detail
from ..photos import Photo
from .jobs import Batch, Job, plan_batches
from .painter import Painter
from .progress import Watch, within
from .strength import share_of_original


def fill_canvases(jobs: Sequence[Job], painter: Painter, watch: Watch) -> list[Tensor]:
    """Returns the tokens (results, G, G) of each window that the model filled."""
    total = sum(len(windows) * len(job.canvases) for job in jobs for windows in job.edit.rounds)
    tokens: list[Tensor] = []
    done = 0
    for planned in plan_batches(jobs, painter.num_candidates):
        start, done = done, done + sum(len(job.canvases) for job, _ in planned)
        if not (batch := _fill_plain(planned)):
            continue
        fills = painter.paint(batch, within(watch, start / total, done / total))
        tokens.extend(fills.tokens)
        if fills.pixels is not None and not painter.tokens_only:
            for (job, window), decoded in zip(batch, fills.pixels.movedim(2, -1).cpu().numpy(), strict=True):
                for canvas, fill in zip(job.canvases, decoded, strict=True):
                    canvas.paste(window, fill)
    return tokens


def _fill_plain(batch: Batch) -> Batch:
    """Fill the windows that need no model, and return the others."""
    others = []
    for job, window in batch:
        if job.canvases[0].needs_model(window):
            others.append((job, window))
        else:
            for canvas in job.canvases:
                canvas.paste(window, None)
    return others


def finish(jobs: Sequence[Job], strength: float, detail: bool, device: torch.device) -> Iterator[Photo]:
    for job in jobs:
        for canvas in job.canvases:
            if detail and job.edit.paste_back:
                add_detail(job.edit, canvas.photo, device)
            if share := share_of_original(strength):
                canvas.fade_to_original(share)
            yield canvas.photo
