"""Measuring and looking at a model between steps, always on the same photos and holes."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from ..models import blank, to_pictures
from .samples import Batch
from .task import TrainingTask

SHEET_PHOTOS = 4


@contextmanager
def with_weights(task: TrainingTask, state: Mapping[str, Tensor], section: str, device: torch.device) -> Iterator[None]:
    """Give the task's plain network the `"weights"` or `"averages"` of a trainer's state, and lend it the device."""
    own = task.network.state_dict()
    for key, tensor in state.items():
        found, _, name = key.partition("/")
        if found in (section, "buffers"):
            own[name].copy_(tensor)
    task.network.to(device)
    try:
        with torch.no_grad():
            yield
    finally:
        task.network.cpu()


def measure(task: TrainingTask, batch: Batch, device: torch.device) -> dict[str, float]:
    """The mean losses, in float32."""
    sums: Counter[str] = Counter()
    for part in batch.split(task.recipe.batch_size):
        sums.update({name: loss.item() for name, loss in task.losses(task.network, part.to(device), 1.0).items()})
    return {name: total / int(task.units(batch)) for name, total in sums.items() if name != "objective"}


def draw_sheet(task: TrainingTask, batch: Batch, device: torch.device) -> np.ndarray:
    """uint8 (H, W, 3), with a column for each photo: the original, the hole, and what the model makes."""
    batch = batch.split(SHEET_PHOTOS)[0].to(device)
    rows = torch.stack([batch.pixels, blank(batch.pixels, batch.mask), *task.fill(batch)])
    return to_pictures(rows).transpose(1, 2).flatten(0, 1).flatten(1, 2).cpu().numpy()
