"""The loss of a subject's fine-tune, computed as cheaply as a CPU needs."""

from torch import Tensor
from torch.nn import functional as F

from ...models import Context, blank
from ..network import TransformerNetwork
from ..samples import Batch
from .exercises import Exercise


class SubjectNetwork(TransformerNetwork):
    def read(self, batch: Batch, cell_mask: Tensor) -> Context:
        assert batch.tokens is not None
        text_states = self.text_encoder(batch.text_ids).last_hidden_state
        seen = blank(batch.pixels, batch.mask).to(text_states.dtype)
        return self.transformer(batch.tokens, cell_mask, seen, text_states, stage="encode")

    def forward(  # type: ignore[override]
        self, exercise: Exercise, inputs: Tensor, cell_mask: Tensor
    ) -> Tensor:
        """The hole's mean divergence from the targets. Only the slots in it and beside it are run."""
        slots = F.pad(grown(cell_mask).flatten()[1:], (1, 0), value=True).nonzero()[
            :, 0
        ]  # every slot attends to the start
        context = exercise.context or self.read(exercise.batch, cell_mask)
        logits = self.transformer(inputs, cell_mask, context, slots[None], stage="decode")[0]
        divergences = F.kl_div(logits.log_softmax(1), exercise.targets[slots].float(), reduction="none").sum(1)
        counted = cell_mask.flatten()[slots]
        return (divergences * counted).sum() / counted.sum()


def grown(cells: Tensor) -> Tensor:
    """Bool (1, G, G), by one cell."""
    return F.max_pool2d(cells.float(), 3, 1, 1) > 0
