"""The sampling options as visitors type them."""

import random
from collections.abc import Mapping
from dataclasses import dataclass

Options = dict[str, str | float]
TEXTS = ("prompt", "negative_prompt")


@dataclass(frozen=True)
class Number:
    label: str
    kind: type[int] | type[float]
    lowest: int
    highest: int
    when_empty: str = "model's own"

    def read(self, text: str) -> float:
        try:
            value = self.kind(text.replace(",", "."))  # a decimal comma
            if self.lowest <= value <= self.highest:
                return value
        except ValueError:
            pass
        whole = "whole " * (self.kind is int)
        raise ValueError(f"“{self.label}” takes a {whole}number from {self.lowest} to {self.highest}, or nothing")


FOR_EVERY_MODEL = {
    "seed": Number("Seed", int, 0, 2**63 - 1, "new each time"),
    "mask_grow": Number("Widen the hole", int, 0, 1000, "0 pixels"),
}
FOR_PIPELINES = {
    "strength": Number("Strength", float, 0, 1, "1: start afresh"),
    "guidance_scale": Number("Guidance", float, 1, 50),
    "top_k": Number("Top-k", int, 1, 100_000),
    "temperature": Number("Temperature", float, 0, 10),
    "num_inference_steps": Number("Diffusion steps", int, 1, 200),
}


def read_options(typed: Mapping[str, str]) -> Options:
    """Empty boxes are left out, so that each model uses its own default. There is always a prompt and a seed."""
    numbers = FOR_EVERY_MODEL | FOR_PIPELINES
    given = {name: text for name, text in typed.items() if text.strip()}
    options: Options = {"prompt": "", "seed": random.randrange(10**6), "mask_grow": 0}
    return options | {name: numbers[name].read(text) if name in numbers else text for name, text in given.items()}
