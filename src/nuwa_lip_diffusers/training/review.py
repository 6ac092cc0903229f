"""Measuring and looking at a model between steps, always on the same photos and holes."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from ..models import blank, to_pictures
from .samples import Batch
from .task import TrainingTask

SHEET_PHOTOS = 5
FONT_SIZE = 14
LABEL_WIDTH, HEADING_HEIGHT = 96, 40  # pixels left of the rows, and above the columns


@contextmanager
def with_weights(task: TrainingTask, state: Mapping[str, Tensor], section: str, device: torch.device) -> Iterator[None]:
    """Give the task's plain network one section of a checkpoint, such as `"averages"`, and lend it the device."""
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


def look(task: TrainingTask, batch: Batch, device: torch.device) -> tuple[Image.Image, float | None]:
    """A sheet with a column for each of the first samples, and the likeness of its fills."""
    batch = batch.split(SHEET_PHOTOS)[0].to(device)
    made = task.fill(batch)
    rows = {"photo": batch.pixels, "hole": blank(batch.pixels, batch.mask)} | made
    headings = [note.prompt or "(no prompt)" for note in batch.notes] if task.tokenize else []
    pictures = {name: to_pictures(pixels).cpu().numpy() for name, pixels in rows.items()}
    return draw_sheet(pictures, headings), task.likeness(batch, made)


def draw_sheet(rows: Mapping[str, np.ndarray], headings: Sequence[str]) -> Image.Image:
    """`rows` are uint8 (columns, S, S, 3), by name."""
    grid, side = np.vstack([np.hstack(list(row)) for row in rows.values()]), next(iter(rows.values())).shape[1]
    sheet = Image.new("RGB", (LABEL_WIDTH + grid.shape[1], HEADING_HEIGHT + len(grid)), "white")
    sheet.paste(Image.fromarray(grid), (LABEL_WIDTH, HEADING_HEIGHT))

    def write(words: str, left: int, top: int, width: int) -> None:
        lines = textwrap.fill(words, max(4, 2 * width // FONT_SIZE - 2), max_lines=2, placeholder="...")
        ImageDraw.Draw(sheet).text((left + 4, top + 2), lines, "black", font_size=FONT_SIZE)

    for index, name in enumerate(rows):
        write(name, 0, HEADING_HEIGHT + index * side, LABEL_WIDTH)
    for index, heading in enumerate(headings):
        write(heading, LABEL_WIDTH + index * side, 0, side)
    return sheet
