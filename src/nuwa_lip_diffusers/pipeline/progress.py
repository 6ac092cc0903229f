"""Reporting a call's progress to the progress bar and to `callback_on_step_end`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from diffusers import DiffusionPipeline
from torch import Tensor
from tqdm import tqdm

Callback = Callable[[DiffusionPipeline, int, int, dict[str, Tensor | None]], Mapping[str, Tensor] | None]
Watch = Callable[[float, Tensor], bool]  # takes the finished share and the tokens so far; True stops the sampling


def within(watch: Watch, start: float, end: float) -> Watch:
    """For a part of the work that goes from the share `start` of it to `end`."""
    return lambda share, tokens: watch(start * (1 - share) + end * share, tokens)


@dataclass
class ProgressReporter:
    pipeline: DiffusionPipeline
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
