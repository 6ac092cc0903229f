"""Every number that decides what a run learns, and the presets."""

from dataclasses import dataclass, field, replace
from typing import Any

MIXED_MASKS = {"box": 23, "ellipse": 20, "blob": 15, "scattered": 14, "free_form": 10, "border": 10, "whole": 8}
CPU_BATCH_SIZE = 4  # a larger pass is no faster there, and would not fit a laptop's memory


@dataclass(frozen=True)
class Recipe:
    """A field that ends in `_from` or `_until` is a share of the run. A step sees batch_size * accumulation photos
    in each process.
    """

    max_steps: int
    batch_size: int
    learning_rate: float
    accumulation: int = 1
    seed: int = 0

    muon: bool = False  # for the hidden matrices; AdamW takes the rest
    warmup_steps: int = 100  # at most a tenth of the run
    decay_from: float = 0.3
    final_rate: float = 0.02  # as a share of learning_rate
    weight_decay: float = 0.0
    ema_decay: float = 0.999

    enlarge: bool = True  # a crop may be smaller than the model's frame, though enlarging it teaches blur
    masks: dict[str, int] = field(default_factory=MIXED_MASKS.copy)  # the share of each of `data.masks.SHAPES`
    mask_areas: tuple[float, float] = (0.1, 0.6)

    # MP-S2S only
    lora_rank: int | None = None
    empty_captions: float = 0.12
    colour_words: float = 0.0  # the share of captions that may gain the hole's main colour
    token_noise: tuple[float, float] = (0.0, 0.0)  # the most hole tokens made random, at the start and at the end
    hint_weight: float = 0.0  # of the loss that teaches the aligned layout's hints

    # DF-VQGAN only
    unconnected: float = 0.4
    judge_pasted: bool = True  # LPIPS and the critic see the photo's own pixels outside the hole
    commitment: float = 0.25
    critic_from: float = 0.45
    critic_weight: float = 0.6
    critic_rate_factor: float = 1.0  # a new critic must learn faster than a trained model may
    revive_until: float = 0.6

    def rate(self, step: int) -> float:
        """The learning rate of the step that follows `step` finished ones."""
        warmth = (step + 1) / max(1, min(self.warmup_steps, self.max_steps // 10))
        decayed = max(0.0, step / self.max_steps - self.decay_from) / (1 - self.decay_from)
        return self.learning_rate * min(1.0, warmth) * (1 - decayed * (1 - self.final_rate))


RECIPES = {
    ("vqgan", "fine-tune"): Recipe(200, 4, 1e-5, enlarge=False, critic_rate_factor=20, revive_until=0.0),
    ("vqgan", "starter"): Recipe(
        4_700, 24, 1.5e-3, muon=True, warmup_steps=150, decay_from=0.0, final_rate=0.01, weight_decay=0.05
    ),
    ("vqgan", "paper"): Recipe(
        100_000, 10, 5e-6, accumulation=20, final_rate=1.0, unconnected=0.5, judge_pasted=False, critic_weight=0.8
    ),
    ("transformer", "fine-tune"): Recipe(200, 4, 2e-5, enlarge=False),
    ("transformer", "starter"): Recipe(
        9_100, 96, 2.5e-3, muon=True, weight_decay=0.08, colour_words=0.38, token_noise=(0.3, 0.04), hint_weight=0.25
    ),
    ("transformer", "paper"): Recipe(
        100_000, 20, 5e-4, accumulation=16, warmup_steps=5_000, masks={"box": 1}, mask_areas=(0.5, 0.7)
    ),
}
LORA_RATE = 3e-4  # adapters start at zero and have few weights, so they need a higher rate


def choose_recipe(kind: str, preset: str, on_cpu: bool = False, **changes: Any) -> Recipe:
    """The preset's recipe with those `changes` that are not None."""
    recipe = RECIPES[kind, preset]
    changes = {name: value for name, value in changes.items() if value is not None}
    if "lora_rank" in changes:
        recipe = replace(recipe, learning_rate=LORA_RATE, muon=False, hint_weight=0.0)
    if "batch_size" in changes:
        recipe = replace(recipe, accumulation=1)
    elif on_cpu and recipe.batch_size > CPU_BATCH_SIZE:
        photos = recipe.batch_size * recipe.accumulation
        recipe = replace(recipe, batch_size=CPU_BATCH_SIZE, accumulation=photos // CPU_BATCH_SIZE)
    return replace(recipe, **changes)
