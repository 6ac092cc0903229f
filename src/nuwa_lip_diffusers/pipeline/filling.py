"""A call's three steps: plan each photo's edit, fill its windows round by round, and finish it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..compositing import Edit, Framing, Intent, plan_rounds, plan_single
from ..compositing.detail import add_detail
from ..photos import Photo
from .jobs import Job, plan_batches
from .painter import Painter
from .progress import Watch, within
from .strength import SKETCH_BELOW, share_of_original
from .wording import Prompting, names_a_colour


@dataclass(frozen=True)
class EditPlanner:
    side: int
    margin: int | None
    prompting: Prompting
    strength: float
    paste_back: bool
    single_window: bool

    def __call__(self, photo: Photo, hole: np.ndarray, prompt: str | None) -> Edit:
        """`prompt` is None if only its embedding is known."""
        sketch = self.strength < SKETCH_BELOW
        intent = Intent.SUBJECT if sketch or prompt is None else self.prompting.intent(prompt)
        framing = Framing(self.side, self.margin, self.prompting.close_up if intent is Intent.SUBJECT else None)
        if self.single_window:
            rounds = [[plan_single(hole, framing)]]
        else:
            rounds = plan_rounds(hole, framing) if self.strength else []
        return Edit(photo, hole, self.side, rounds, intent, sketch or names_a_colour(prompt or ""), self.paste_back)


def fill_canvases(jobs: Sequence[Job], painter: Painter, watch: Watch) -> list[Tensor]:
    """Returns the tokens (results, G, G) of each window."""
    total = sum(len(windows) * len(job.canvases) for job in jobs for windows in job.edit.rounds)
    tokens: list[Tensor] = []
    done = 0
    for batch in plan_batches(jobs, painter.num_candidates):
        size = sum(len(job.canvases) for job, _ in batch)
        fills = painter.paint(batch, within(watch, done / total, (done + size) / total))
        done += size
        tokens.extend(fills.tokens)
        if fills.pixels is not None and not painter.tokens_only:
            for (job, window), decoded in zip(batch, fills.pixels.movedim(2, -1).cpu().numpy(), strict=True):
                for canvas, fill in zip(job.canvases, decoded, strict=True):
                    canvas.paste(window, fill)
    return tokens


def finish(jobs: Sequence[Job], strength: float, detail: bool, device: torch.device) -> Iterator[Photo]:
    for job in jobs:
        for canvas in job.canvases:
            if detail and job.edit.paste_back:
                add_detail(job.edit, canvas.photo, device)
            if share := share_of_original(strength):
                canvas.fade_to_original(share)
            yield canvas.photo
