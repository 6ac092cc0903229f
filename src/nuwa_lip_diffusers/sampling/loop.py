"""Choosing the passes that take a draft to its final tokens."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise

from ..models import MPS2SModel
from .draft import MAX_WIDTH, Draft
from .graphs import replayer_for


def settle(model: MPS2SModel, draft: Draft, lookahead: int | None = None) -> Iterator[float]:
    """Advance `draft` until every hole cell is final, yielding the finished share at each look at the device.

    Stopping early leaves guesses in the unfinished cells.
    """
    cells = draft.tokens[0].numel()
    holes = [hole.nonzero()[:, 0].tolist() for hole in draft.cell_mask.flatten(1).cpu()]
    total = sum(map(len, holes))
    widest = min(MAX_WIDTH, cells)
    lookahead = min(lookahead or default_lookahead(model, draft), widest)
    replayer = replayer_for(model, draft)

    cursors = [0] * len(holes)
    ahead = _holes_ahead(holes, cursors)
    while ahead:
        gap = min(hole[0] - cursor for cursor, hole in ahead)
        if replayer is None:
            width = min(gap + lookahead, widest, max(hole[-1] + 1 - cursor for cursor, hole in ahead))
            draft.advance(model, width, horizon=max(cursors) + width)
        elif gap >= lookahead:  # Two widths serve every mask, so each is captured once.
            replayer.advance(model, draft, widest, passes=max(1, gap // widest))
        else:
            replayer.advance(model, draft, lookahead, passes=_certain_passes(ahead, lookahead))
        cursors = draft.cursor[:, 0].tolist()
        ahead = _holes_ahead(holes, cursors)
        if not draft.finite:
            return
        yield 1 - sum(len(hole) for _, hole in ahead) / total


def default_lookahead(model: MPS2SModel, draft: Draft) -> int:
    """As many guesses as cost little beside reading the weights, which every pass does anyway."""
    rows = len(draft.tokens) * draft.texts
    if draft.tokens.device.type == "cpu":
        return max(2, 16 // rows)
    return max(8, 128 // rows)


def _holes_ahead(holes: list[list[int]], cursors: list[int]) -> list[tuple[int, list[int]]]:
    """The cursor and the remaining hole cells of each unfinished sample."""
    remaining = [hole[bisect_left(hole, cursor) :] for hole, cursor in zip(holes, cursors, strict=True)]
    return [(cursor, hole) for cursor, hole in zip(cursors, remaining, strict=True) if hole]


def _certain_passes(ahead: list[tuple[int, list[int]]], width: int) -> int:
    """How many passes of `width` are needed before the next long run of known cells, even if every guess holds."""
    longest = 1
    for cursor, hole in ahead:
        last = next((cell for cell, following in pairwise([cursor - 1, *hole]) if following - cell > width), hole[-1])
        longest = max(longest, last + 1 - cursor)
    return -(-longest // width)
