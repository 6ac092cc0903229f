"""Training and fine-tuning of both models, on accelerate. docs/training.md is the manual.

`start` builds a `TrainingTask` (a network, its loss and how to save it), a `Feed` turns photos into batches, a
`Trainer` takes steps, and `run` reports and keeps checkpoints around them.
"""

from .recipes import Recipe, choose_recipe
from .run import RunOptions, train
from .start import start_transformer, start_vqgan

__all__ = ["Recipe", "RunOptions", "choose_recipe", "start_transformer", "start_vqgan", "train"]
