"""Every number that decides what a run learns, and the presets."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

MIXED_MASKS = {"box": 23, "ellipse": 20, "blob": 15, "scattered": 14, "free_form": 10, "border": 10, "whole": 8}
RETOUCHING_MASKS = {"box": 22, "ellipse": 22, "blob": 18, "free_form": 14, "border": 10, "specks": 7, "wires": 7}
CPU_BATCH_SIZE = 4  # a larger pass is no faster there, and would not fit a laptop's memory
LORA_RATE = 3e-4  # adapters start at zero and have few weights, so they need a higher rate


@dataclass(frozen=True)
class Recipe:
    """A field that ends in `_from` or `_until` is a share of the run. A step sees batch_size * accumulation photos
    in each process.

    A field's default is what runs did before there was that field: older checkpoints rely on it.
    """

    max_steps: int
    batch_size: int
    learning_rate: float
    accumulation: int = 1
    seed: int = 0

    muon: bool = False  # for the hidden matrices; AdamW takes the rest
    momentum: float = 0.95  # Muon's
    betas: tuple[float, float] = (0.9, 0.98)
    warmup_steps: int = 100  # at most a tenth of the run
    decay_from: float = 0.3
    final_rate: float = 0.02  # as a share of learning_rate
    weight_decay: float = 0.0
    ema_decay: float = 0.999

    enlarge: bool = True  # a crop may be smaller than the model's frame, though enlarging it teaches blur
    masks: dict[str, int] = field(default_factory=MIXED_MASKS.copy)  # the share of each of `data.masks.SHAPES`
    mask_areas: tuple[float, float] = (0.1, 0.6)
    odd_photos: tuple[float, float, float] = (0.0, 0.0, 0.0)  # the shares made grey, soft, and a plain page

    # MP-S2S only
    lora_rank: int | None = None
    all_captions: bool = False  # draw one of a photo's captions, and not always the first
    empty_captions: float = 0.12
    colour_words: float = 0.0  # the share of captions that may gain the hole's main colour
    token_noise: tuple[float, float] = (0.0, 0.0)  # the most hole tokens made random, at the start and at the end
    hint_weight: float = 0.0  # of a loss that teaches the aligned layout's hints each cell's token and colour
    full_size_every: int = 1  # the samples in between have half the side
    ending_from: float = 1.0  # from here, weight shifts to full-size samples and away from the feature losses
    reuse: int = 1  # the steps that each labelled and tokenised sample is in

    # MP-S2S with holes and prompts that are chosen together, as `pairing` says
    paired: bool = False
    clip_prompts: float = 0.0  # the share of captioned subjects that CLIP names all the same; above 0, materials too
    smaller_subjects: float = 0.0  # the share of full-size samples whose subject is shrunk, if it is whole
    feature_weights: tuple[float, float] = (0.0, 0.0)  # of DINOv2's features, as told from the decoder and the hints
    keep_best: bool = False  # save the checkpoint with the highest likeness, and not the last

    # MP-S2S for one subject
    subject: str | None = None  # its phrase
    views: int = 1  # the best photos, which it learns to draw; `choose_recipe` multiplies the steps by it
    rehearsal_weight: float = 0.5
    subject_guidance: float = 2.0  # the model's default from then on; more would scatter parts of the subject around it

    # DF-VQGAN only
    unconnected: float = 0.4
    judge_pasted: bool = True  # LPIPS and the critic see the photo's own pixels outside the hole
    commitment: float = 0.25
    critic_from: float = 0.45
    critic_weight: float = 0.6
    critic_rate_factor: float = 1.0  # a new critic must learn faster than a trained model may
    revive_until: float = 0.6

    choice: "Choice | None" = field(default=None, compare=False, repr=False)  # what `choose_recipe` was asked for

    def rate(self, step: int) -> float:
        """The learning rate of the step that follows `step` finished ones."""
        warmth = (step + 1) / max(1, min(self.warmup_steps, self.max_steps // 10))
        decayed = max(0.0, step / self.max_steps - self.decay_from) / (1 - self.decay_from)
        return self.learning_rate * min(1.0, warmth) * (1 - decayed * (1 - self.final_rate))

    def ending(self, progress: float) -> float:
        """0 until `ending_from`, then rising to 1."""
        return (progress - self.ending_from) / (1 - self.ending_from) if progress > self.ending_from else 0.0

    def numbers(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "choice"}

    def changes_to(self, other: "Recipe") -> dict[str, Any]:
        return {name: value for name, value in self.numbers().items() if value != getattr(other, name)}


RECIPES = {
    ("vqgan", "fine-tune"): Recipe(200, 4, 1e-5, enlarge=False, critic_rate_factor=20, revive_until=0.0),
    ("vqgan", "starter"): Recipe(
        4_700, 24, 1.5e-3, muon=True, warmup_steps=150, decay_from=0.0, final_rate=0.01, weight_decay=0.05
    ),
    ("vqgan", "paper"): Recipe(
        max_steps=100_000,
        batch_size=10,
        accumulation=20,
        learning_rate=2.2e-4,
        betas=(0.5, 0.9),
        final_rate=1.0,
        unconnected=0.5,
        judge_pasted=False,
        critic_weight=0.8,
    ),
    ("transformer", "fine-tune"): Recipe(
        max_steps=200,
        batch_size=4,
        learning_rate=1e-4,
        enlarge=False,
        masks=RETOUCHING_MASKS,
        all_captions=True,
        token_noise=(0.05, 0.05),
        full_size_every=4,
        paired=True,
        keep_best=True,
    ),
    ("transformer", "subject"): Recipe(
        max_steps=240,
        batch_size=1,
        learning_rate=7e-3,
        muon=True,
        momentum=0.9,
        warmup_steps=8,
        decay_from=0.4,
        token_noise=(0.5, 0.5),
        keep_best=True,
    ),
    ("transformer", "starter"): Recipe(
        max_steps=12_000,
        batch_size=320,
        learning_rate=1.7e-3,
        muon=True,
        warmup_steps=150,
        final_rate=0.015,
        weight_decay=0.05,
        masks=RETOUCHING_MASKS,
        odd_photos=(0.03, 0.03, 0.02),
        all_captions=True,
        colour_words=0.4,
        token_noise=(0.15, 0.05),
        full_size_every=5,
        ending_from=0.6,
        reuse=3,
        paired=True,
        clip_prompts=0.4,
        smaller_subjects=0.3,
        feature_weights=(1.5, 1.0),
    ),
    ("transformer", "paper"): Recipe(
        max_steps=100_000,
        batch_size=20,
        accumulation=16,
        learning_rate=5e-4,
        warmup_steps=5_000,
        masks={"parts": 1},
        mask_areas=(0.5, 0.7),
        all_captions=True,
    ),
}


@dataclass(frozen=True)
class Choice:
    kind: str
    preset: str
    on_cpu: bool
    changes: dict[str, Any]

    def as_preset(self, presets: Mapping[tuple[str, str], Recipe]) -> Recipe:
        return presets[self.kind, "subject" if "subject" in self.changes else self.preset]

    def among(self, presets: Mapping[tuple[str, str], Recipe]) -> Recipe:
        recipe = self.as_preset(presets)
        if "lora_rank" in self.changes:
            recipe = replace(recipe, learning_rate=LORA_RATE, muon=False, hint_weight=0.0, feature_weights=(0.0, 0.0))
        recipe = replace(recipe, max_steps=recipe.max_steps * self.changes.get("views", 1))
        if "batch_size" in self.changes:
            recipe = replace(recipe, accumulation=1)
        elif self.on_cpu and recipe.batch_size > CPU_BATCH_SIZE:
            photos = recipe.batch_size * recipe.accumulation
            recipe = replace(recipe, batch_size=CPU_BATCH_SIZE, accumulation=photos // CPU_BATCH_SIZE)
        return replace(recipe, **self.changes, choice=self)


def choose_recipe(kind: str, preset: str, on_cpu: bool = False, **changes: Any) -> Recipe:
    """The preset's recipe with those `changes` that are not None. With a `subject`, `fine-tune` has one of its own."""
    changes = {name: value for name, value in changes.items() if value is not None}
    if "subject" in changes:
        if (kind, preset) != ("transformer", "fine-tune"):
            raise ValueError("--subject is for the transformer's fine-tune preset")
        if "lora_rank" in changes:
            raise ValueError("--subject trains the decoder's own weights: leave out --lora-rank")
        if not any(map(str.isalnum, changes["subject"])):
            raise ValueError('--subject needs the phrase that you will ask for it by, such as "a yellow clock"')
    elif "views" in changes:
        raise ValueError("--views goes with --subject")
    return Choice(kind, preset, on_cpu, changes).among(RECIPES)
