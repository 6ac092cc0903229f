"""Choosing the passes that take a draft to its final tokens."""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import nullcontext
from itertools import pairwise

import torch

from ..models import MPS2SModel
from ..models.linear import packed_weights
from .cuda.graphs import Graphs
from .draft import MAX_WIDTH, Draft

SHORT_RUN = 16  # of known cells; the widest pass would be wasted on one

Ahead = list[tuple[int, list[int]]]  # the cursor and the remaining hole cells of each unfinished sample


def sample_tokens(
    model: MPS2SModel,
    draft: Draft,
    lookahead: int | None = None,
    stop: Callable[[float], object] = lambda _: False,
    graphs: Graphs | None = None,
) -> None:
    """Advance `draft` until every hole cell is final.

    `stop` gets the finished share at each look at the device. If it says so, the unfinished cells keep their guesses.
    """
    widest = min(MAX_WIDTH, draft.tokens[0].numel())
    lookahead = min(lookahead or default_lookahead(draft), widest)
    # It spares each small operation some bookkeeping, but weights that a hook moved in it could never be trained.
    unrecorded = nullcontext if graphs or model.has_hooks() else torch.inference_mode

    with graphs.replayer(model, draft) if graphs else packed_weights(model) as replayer:
        holes = [hole.nonzero()[:, 0].tolist() for hole in draft.cell_mask.flatten(1).cpu()]
        total, cursors = sum(map(len, holes)), [0] * len(holes)
        ahead = _holes_ahead(holes, cursors)
        while ahead:
            gap = min(hole[0] - cursor for cursor, hole in ahead)  # known cells, which pass in one chunk
            if replayer is None:
                width = min(_up_to_last_guess(ahead, gap + lookahead), widest)
                with unrecorded():
                    draft.advance(model, width, horizon=max(cursors) + width)
            elif gap >= lookahead:  # These few widths serve every mask, so each is captured once.
                width = min(SHORT_RUN, widest) if gap < SHORT_RUN else widest
                replayer.advance(model, width, passes=max(1, gap // width))
            else:
                replayer.advance(model, lookahead, passes=_likely_passes(ahead, lookahead))
            cursors = draft.cursor[:, 0].tolist()
            ahead = _holes_ahead(holes, cursors)
            if not draft.finite or stop(1 - sum(len(hole) for _, hole in ahead) / total):
                return


def default_lookahead(draft: Draft) -> int:
    """As many guesses as cost little beside reading the weights, which every pass does anyway."""
    rows = len(draft.tokens) * draft.texts
    if draft.tokens.device.type == "cpu":
        return max(4, (32 if draft.texts == 1 else 12) // rows)  # under guidance, few guesses hold
    return max(8, 128 // rows)


def _holes_ahead(holes: list[list[int]], cursors: list[int]) -> Ahead:
    remaining = [hole[bisect_left(hole, cursor) :] for hole, cursor in zip(holes, cursors, strict=True)]
    return [(cursor, hole) for cursor, hole in zip(cursors, remaining, strict=True) if hole]


def _up_to_last_guess(ahead: Ahead, reach: int) -> int:
    """The width that ends on the last hole cell within `reach`. Known cells after it would only be run again."""
    return 1 + max(cell - cursor for cursor, hole in ahead for cell in hole[:reach] if cell - cursor < reach)


def _likely_passes(ahead: Ahead, width: int) -> int:
    """How many passes of `width` to queue unseen: those that the cells before the next long known run will need."""
    passes = 1
    for cursor, hole in ahead:
        steps = enumerate(pairwise([cursor - 1, *hole]))
        cells = next((index for index, (cell, following) in steps if following - cell > width), len(hole))
        certain = -(-(hole[cells - 1] + 1 - cursor) // width) if cells else 1  # even if every guess holds
        passes = max(passes, certain, min(cells // 6, 12))  # a pass settles about six hole cells
    return passes
