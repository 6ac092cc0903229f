"""Reporting a call's progress to the progress bar and to `callback_on_step_end`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

Callback = Callable[[Any, int, int, dict[str, Any]], dict[str, Any] | None]


@dataclass
class ProgressReporter:
    pipeline: Any
    bar: tqdm
    callback: Callback | None
    watched: Sequence[str]
    texts: Mapping[str, Tensor]
    step: int = 0

    def __call__(self, finished: float, tokens: Tensor) -> bool:
        """Report that the share `finished` is done, and return whether the callback has asked to stop."""
        done = int(finished * self.pipeline.num_timesteps)
        self.bar.update(done - self.bar.n)
        if self.callback is not None and not self.pipeline.interrupt:
            tensors = {"latents": tokens, **self.texts}
            copies = {name: tensors[name].clone() if name in tensors else None for name in self.watched}
            returned = self.callback(self.pipeline, self.step, self.pipeline.num_timesteps - done, copies) or {}
            for name in returned.keys() & tensors.keys():
                if not torch.equal(returned[name], tensors[name]):
                    raise ValueError(f"callback_on_step_end changed {name}, but it can only watch and interrupt.")
            self.step += 1
        return self.pipeline.interrupt
