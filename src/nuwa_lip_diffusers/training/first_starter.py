"""Taking up runs that began from the starter of releases 0.1 and 0.2, or with its shape.

That starter had today's DF-VQGAN and tokenizer, and a narrower transformer. A checkpoint holds every trained weight, so
only a LoRA still needs the old weights themselves.
"""

import json
from dataclasses import replace
from pathlib import Path

from .. import STARTER
from ..hub.cards import Provenance
from ..hub.lora_fit import GET_FIRST_STARTER
from ..models import MPS2SModel
from ..pipeline import NuwaLipInpaintPipeline
from .checkpoints import Checkpoint
from .task import TrainingTask
from .transformer import TransformerTask

IDENTITY = "3bf0aee59a204edc"
FEED_FORWARD_DIM = 512
_FEED_FORWARD_WEIGHT = "weights/transformer.decoder.0.feed_forward.to_out.weight"


def as_it_began(task: TrainingTask, checkpoint: Checkpoint | None) -> TrainingTask:
    """The task that wrote `checkpoint`, if the same command built it from the first starter; otherwise `task`."""
    if checkpoint is None or not isinstance(task, TransformerTask) or not task.lineage.has_starters_shape:
        return task
    lineage, pipeline, start = task.lineage, task.pipeline, checkpoint.progress.settings["start"]
    if task.recipe.lora_rank and start == IDENTITY:
        raise ValueError(
            f"{checkpoint.path.parent} holds a LoRA for the starter of release 0.2.0, which this one has replaced. "
            f"{GET_FIRST_STARTER}, and the run goes on if you add that as --model."
        )
    # With --vqvae, the identity is a hash of that DF-VQGAN and the old weights together, which we cannot repeat.
    same_start = start == lineage.identity if lineage.from_scratch else start == IDENTITY or lineage.swapped_vqvae
    narrow = checkpoint.shapes.get(_FEED_FORWARD_WEIGHT) == [pipeline.transformer.config.dim, FEED_FORWARD_DIM]
    if not (same_start and narrow):
        return task

    stored = json.loads(Path(__file__).with_suffix(".json").read_bytes())
    transformer = MPS2SModel.from_config(pipeline.transformer.config, feed_forward_dim=FEED_FORWARD_DIM)
    parts = pipeline.vqvae, transformer, pipeline.text_encoder, pipeline.tokenizer
    provenance = lineage.provenance
    if provenance == Provenance.read(STARTER):  # the card must credit the photos that those weights saw
        provenance = replace(provenance, facts=stored["card"])
    earlier = NuwaLipInpaintPipeline(*parts, **pipeline.defaults_in(stored))
    return TransformerTask(earlier, task.recipe, replace(lineage, identity=start, provenance=provenance))
