"""Where a model's weights come from, for its card and its licence."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCardData

from ..hub.cards import CARD_FILE, LICENSE_FILE, SECOND_LICENSE_FILE, Provenance
from .recipes import RECIPES, Recipe

FRESH = "fresh weights"
VQGAN_CARD = """\
---
{metadata}
---

# DF-VQGAN for NÜWA-LIP

{summary} It turns photos into tokens and back, and cannot inpaint alone.

Its tokens ({codebook_id}) are new, so no existing transformer reads them. With the `nuwa-lip-diffusers` package,
`nuwa-lip train transformer --vqvae` trains one, and `DFVQGANModel.from_pretrained` loads this model.

## Training data

{training_data}

## Results

{results}
"""


@dataclass(frozen=True)
class Lineage:
    summary: str  # a sentence for the card
    identity: str  # differs between starting points; a checkpoint belongs to one
    provenance: Provenance = field(default_factory=Provenance)
    base_model: str | None = None  # a Hub id, never a local path
    base_name: str = FRESH  # for the card's text
    vqvae_folder: Path | None = None  # of a DF-VQGAN with a card of its own
    from_scratch: bool = False
    swapped_vqvae: bool = False
    has_starters_shape: bool = False  # because it is the bundled starter, or the preset of that name

    def describe(self, recipe: Recipe) -> str:
        """A sentence for the card, with all that it takes to train the model again."""
        preset, name = Recipe(0, 0, 0.0), "a recipe of its own"
        if recipe.choice:
            preset, name = recipe.choice.as_preset(RECIPES), f"the `{recipe.choice.preset}` recipe"
        changes = {key: value for key, value in recipe.changes_to(preset).items() if key != "seed"}
        listed = ", ".join(f"`{key}={value!r}`" for key, value in changes.items())
        return f"Trained from {self.base_name} with {name}{listed and f' ({listed})'} and seed {recipe.seed}."

    def derive(self, facts: Mapping[str, str]) -> dict[str, str]:
        return self.provenance.derive(self.provenance.facts, self.base_model, {"summary": self.summary, **facts})

    def write_vqgan_card(self, folder: Path, codebook_id: str, facts: Mapping[str, str]) -> None:
        derived = self.derive(facts)
        inherited: dict[str, Any] = {"license": "unknown"}
        inherited |= {key: value for key, value in derived.items() if key.startswith(("license", "base_model"))}
        metadata = ModelCardData(library_name="diffusers", tags=["nuwa-lip"], **inherited)
        card = VQGAN_CARD.format(metadata=metadata.to_yaml(), codebook_id=codebook_id, **derived)
        (folder / CARD_FILE).write_text(card, encoding="utf-8")
        if self.provenance.license_text:
            (folder / self.provenance.license_file).write_text(self.provenance.license_text, encoding="utf-8")

    def copy_vqgan_card(self, folder: Path) -> None:
        for name in (CARD_FILE, LICENSE_FILE, SECOND_LICENSE_FILE):
            if self.vqvae_folder and (self.vqvae_folder / name).is_file():
                shutil.copyfile(self.vqvae_folder / name, folder / name)
