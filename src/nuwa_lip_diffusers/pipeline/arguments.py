"""Checking a call's arguments and spreading them over its batch."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..compositing import Canvas
from ..photos import Photo
from .painter import Job


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def require_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and (not isinstance(count, Integral) or count < 1):
            raise ValueError(f"{name} must be a whole number from 1, not {count!r}.")


def require_among(name: str, values: Iterable[str], allowed: Collection[str]) -> None:
    for value in values:
        if value not in allowed:
            raise ValueError(f"{name} takes {', '.join(map(repr, allowed))}, not {value!r}.")


def plan_jobs(
    pairs: Sequence[tuple[Photo, np.ndarray]],
    texts: Mapping[str, Tensor],
    clip_ids: Sequence[Tensor | None],
    new_canvas: Callable[[Photo, np.ndarray], Canvas],
    results_each: int,
    generator: torch.Generator | Sequence[torch.Generator] | None,
) -> list[Job]:
    """A job for each item of the batch. `texts` has the prompts' states and, with guidance, the negative prompts'."""
    sizes = {"images": len(pairs)} | {name.replace("_embeds", "s"): len(states) for name, states in texts.items()}
    batch = max(sizes.values())
    if not set(sizes.values()) <= {1, batch}:
        found = ", ".join(f"{size} {name.replace('_', ' ')}" for name, size in sizes.items())
        raise ValueError(f"Got {found}: give one of each, or one for every item of the batch.")
    if len({states.shape[1] for states in texts.values()}) > 1:
        raise ValueError("prompt_embeds and negative_prompt_embeds must have the same number of positions.")
    generators = as_list(generator)
    if len(generators) not in (1, batch * results_each):
        raise ValueError(f"Got {len(generators)} generators for {batch * results_each} results: give one, or one each.")

    states = torch.stack([states.expand(batch, -1, -1) for states in texts.values()], dim=1)
    if torch.equal(states[:, 0], states[:, -1]):  # Guidance between equal texts changes nothing.
        states = states[:, :1]
    return [
        Job(
            [new_canvas(*pairs[item % len(pairs)]) for _ in range(results_each)],
            [generators[(item * results_each + result) % len(generators)] for result in range(results_each)],
            states[item],
            clip_ids[item % len(clip_ids)],
        )
        for item in range(batch)
    ]
