"""A call's work as jobs, and their windows in batches of bounded size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, groupby

import torch
from torch import Tensor

from ..compositing import Canvas, Edit, Window

SAMPLES_PER_BATCH = 8  # bounds device memory, however many windows, results and candidates are asked for


@dataclass(frozen=True)
class Job:
    """One photo, mask and prompt, and the results wanted of it."""

    canvases: list[Canvas]
    generators: list[torch.Generator | None]  # one for each canvas
    text_states: Tensor  # (1, T, text_dim), or (2, T, text_dim) with the negative prompt second
    guidance_scale: float
    clip_ids: Tensor | None  # (T,), the prompt for ranking

    @property
    def edit(self) -> Edit:
        return self.canvases[0].edit

    @property
    def kind(self) -> tuple[int, int, int, float]:
        """What the jobs of one batch must share."""
        return len(self.canvases), self.edit.side, len(self.text_states), self.guidance_scale

    def split(self, size: int) -> list["Job"]:
        """Jobs of at most `size` results each."""
        parts = (slice(start, start + size) for start in range(0, len(self.canvases), size))
        return [replace(self, canvases=self.canvases[part], generators=self.generators[part]) for part in parts]


Batch = list[tuple[Job, Window]]  # all of one `Job.kind`


def plan_batches(jobs: Sequence[Job], num_candidates: int) -> Iterator[Batch]:
    """Every window of every job, round by round."""
    room = max(1, SAMPLES_PER_BATCH // num_candidates)
    for round_index in count():
        # After the first round a job's canvases differ, so they no longer share the encoders' work.
        parts = (part for job in jobs for part in job.split(1 if round_index else room))
        unfinished = (job for job in parts if round_index < len(job.edit.rounds))
        windows = [(job, window) for job in unfinished for window in job.edit.rounds[round_index]]
        if not windows:
            return
        for (results, *_), group in groupby(windows, lambda item: item[0].kind):
            alike, size = list(group), room // results
            yield from (alike[start : start + size] for start in range(0, len(alike), size))
