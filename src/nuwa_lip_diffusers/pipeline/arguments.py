"""Checking a call's arguments and spreading them over its batch."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from numbers import Integral

import numpy as np
import torch
from torch import Tensor

from ..compositing import Canvas, Edit, Intent
from ..photos import Photo
from .jobs import Job

Generators = torch.Generator | Sequence[torch.Generator] | None


def as_list(value: object) -> list:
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
    prompts: Sequence[str | None],
    texts: Mapping[str, Tensor],
    clip_ids: Sequence[Tensor | None],
    plan_edit: Callable[[Photo, np.ndarray, str | None], Edit],
    guidance: Mapping[Intent, float],
    results_each: int,
    generator: Generators,
) -> list[Job]:
    """A job for each item of the batch. `texts` has the prompts' states and, with guidance, the negative prompts'."""
    sizes = {"images": len(pairs)} | {name.replace("_embeds", "s"): len(states) for name, states in texts.items()}
    batch = max(sizes.values())
    if not set(sizes.values()) <= {1, batch}:
        found = ", ".join(f"{size} {name.replace('_', ' ')}" for name, size in sizes.items())
        raise ValueError(f"Got {found}: give one of each, or one for every item of the batch.")
    if len({states.shape[1] for states in texts.values()}) > 1:
        raise ValueError("prompt_embeds and negative_prompt_embeds must have the same number of positions.")
    generators: list[torch.Generator | None] = as_list(generator)
    if len(generators) not in (1, batch * results_each):
        raise ValueError(f"Got {len(generators)} generators for {batch * results_each} results: give one, or one each.")

    states = torch.stack([states.expand(batch, -1, -1) for states in texts.values()], dim=1)
    jobs = []
    for item, own in enumerate(states):
        edit = plan_edit(*pairs[item % len(pairs)], prompts[item % len(prompts)])
        guided = guidance[edit.intent] > 1 and not same_text(own[0], own[-1])  # between equal texts it does nothing
        results = range(item * results_each, (item + 1) * results_each)
        jobs.append(
            Job(
                [Canvas(edit) for _ in results],
                [generators[result % len(generators)] for result in results],
                own if guided else own[:1],
                guidance[edit.intent] if guided else 1,
                clip_ids[item % len(clip_ids)],
            )
        )
    return jobs


def same_text(first: Tensor, second: Tensor) -> bool:
    """Whether two texts' states (T, text_dim) are equal, but for the rounding that their batches gave them."""
    if first.shape != second.shape:
        return False
    return bool((first - second).abs().max() <= 8 * torch.finfo(first.dtype).eps * first.abs().max())
