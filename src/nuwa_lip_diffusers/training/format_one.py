"""The presets of checkpoint format 1, which releases up to 0.3.0 wrote. A run that began with one ends with it."""

from dataclasses import replace

from .recipes import RECIPES, Recipe

PRESETS = RECIPES | {
    ("vqgan", "paper"): replace(RECIPES["vqgan", "paper"], learning_rate=5e-6, betas=(0.9, 0.98)),
    ("transformer", "fine-tune"): Recipe(200, 4, 2e-5, enlarge=False),
    ("transformer", "starter"): Recipe(
        9_100, 96, 2.5e-3, muon=True, weight_decay=0.08, colour_words=0.38, token_noise=(0.3, 0.04), hint_weight=0.25
    ),
    ("transformer", "paper"): replace(RECIPES["transformer", "paper"], masks={"box": 1}, all_captions=False),
}


def as_in_format_one(recipe: Recipe) -> Recipe:
    """The recipe that the same command, or the same program, had then."""
    if recipe.choice is None:
        return recipe
    return replace(recipe.choice.among(PRESETS), **recipe.changes_to(recipe.choice.among(RECIPES)))
