"""What the trainer needs to know about the model that it trains."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from .lineage import Lineage
from .recipes import Recipe
from .samples import Batch, Tokenize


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
    def fill(self, batch: Batch) -> list[Tensor]:
        """The rows of a sample sheet that the model makes, each (B, 3, S, S) in [-1, 1]."""

    @abstractmethod
    def save(self, folder: Path, facts: Mapping[str, str]) -> None:
        """Write the finished model. `facts` are the card's `training_data` and `results`."""
