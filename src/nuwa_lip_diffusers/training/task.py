"""What the trainer needs to know about the model that it trains."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor, nn

from .feed import Cursor, Feed
from .lessons import Lesson, reused
from .lineage import Lineage
from .recipes import Recipe
from .samples import Batch, Tokenize
from .selection import Selection


class TrainingTask(ABC):
    """The trainer works on its own copy of `network`, which it wraps, shards and compiles. This one stays plain: it is
    given the averaged weights to be measured, sampled and saved.
    """

    kind: str
    network: nn.Module
    recipe: Recipe
    lineage: Lineage
    side: int  # of the square photos, in pixels
    tokenize: Tokenize | None = None
    checkpoints = 4  # in a run of middling length
    cut_outs: Image.Image | None = None  # what `begin` took for the subject, for the user to check

    def with_recipe(self, recipe: Recipe) -> "TrainingTask":
        """The task to use in this one's place."""
        self.recipe = recipe
        return self

    def begin(self, photos: Selection, watched: Batch, device: torch.device) -> Batch:
        """Look at the photos before any step, also on resuming. Returns the samples to measure, as a rule `watched`."""
        return watched

    def label(self, batch: Batch) -> list[Batch]:
        """What to learn from a batch of crops: a batch for each size of sample."""
        return [batch]

    def lessons(self, feed: Feed, cursor: Cursor, done: int, device: torch.device, workers: int) -> Iterator[Lesson]:
        """Those that follow `done` steps, without end."""
        steps = feed.steps(cursor, workers, pin_memory=device.type == "cuda")
        return reused(steps, lambda batch: self.label(batch.to(device)), self.recipe.reuse, cursor, done)

    @abstractmethod
    def prepare(self, network: nn.Module, device: torch.device, checkpointing: bool, compiled: bool) -> None:
        """Set up the trainer's copy, and move the frozen helpers to `device`."""

    @abstractmethod
    def units(self, batch: Batch) -> Tensor:
        """How many things the losses of `batch` are a sum over."""

    @abstractmethod
    def losses(self, network: nn.Module, batch: Batch, progress: float) -> dict[str, Tensor]:
        """Sums over the units. `"objective"` is what to differentiate; `"loss"` and the rest are reported."""

    @abstractmethod
    def finish_step(self, network: nn.Module, step: int) -> None:
        """Update whatever learns without gradients."""

    @abstractmethod
    def fill(self, batch: Batch) -> dict[str, Tensor]:
        """The rows of a sample sheet that the model makes, by name, each (B, 3, S, S) in [-1, 1]."""

    def likeness(self, batch: Batch, rows: Mapping[str, Tensor]) -> float | None:
        """How much the fills resemble what their holes hide, up to 1. None if the task has no such score."""
        return None

    @abstractmethod
    def save(self, folder: Path, facts: Mapping[str, str]) -> None:
        """Write the finished model. `facts` are the card's `training_data` and `results`."""
