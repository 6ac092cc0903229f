"""Which squares of a photo the model sees, and in what order."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise, product
from numbers import Integral

import numpy as np
from scipy import ndimage

from ..photos.geometry import Box, bounding_box, frame_of, resample_hole

CONTEXT = 0.5  # the default margin on each side of a hole, as a share of its longer side
LEAST_NATIVE_MARGIN = 1 / 8  # a hole that leaves this share of the model's side free on each side is never scaled
MOST_ENLARGED = 4  # times, in a close-up
LONGEST_OBJECT = 6  # a hole longer than this many times its thickness is a stroke, filled piece by piece
STROKE_WINDOW = 3  # the side of a stroke's windows, in thicknesses
OVERLAP = 1 / 4  # the share of such a window, on each side, that is context and is left to its neighbours to fill
LEAST_KNOWN = 0.1  # a window that knows less of its area than this waits for a neighbour
MAX_WINDOWS = 64  # beyond this, windows grow, so that time stays bounded
MAP_SIDE = 384  # holes are told apart and measured on a map of at most this many cells a side


@dataclass(frozen=True)
class Window:
    """The model sees `square`, which may pass a narrow photo's right or bottom edge, and fills the hole in `core`."""

    square: Box
    core: Box


@dataclass(frozen=True)
class Framing:
    """How much a model of `side` x `side` pixels sees around a hole."""

    side: int
    margin: int | None = None  # in the photo's pixels; it overrules all else
    close_up: float | None = None  # the margin as a share of the hole, for which a small one is enlarged

    def __post_init__(self) -> None:
        if self.margin is not None and (not isinstance(self.margin, Integral) or self.margin < 0):
            raise ValueError(f"padding_mask_crop must be a whole number of pixels, 0 or more, not {self.margin!r}")

    @property
    def smallest(self) -> int:
        return self.side if self.margin is None else 8


def plan_rounds(hole: np.ndarray, framing: Framing) -> list[list[Window]]:
    """Windows that cover `hole` (H, W). No window sees what another of its round fills."""
    bounds = bounding_box(hole)
    if bounds is None:
        return []
    if framing.margin is None and max(hole.shape) <= framing.side:
        return [[plan_single(hole, framing)]]
    smallest = framing.smallest
    while True:
        windows = list(islice(_Planner(hole, framing, smallest).cover(bounds), MAX_WINDOWS + 1))
        if len(windows) <= MAX_WINDOWS:
            return _schedule(windows, hole)
        smallest = smallest * 3 // 2


def plan_single(hole: np.ndarray, framing: Framing) -> Window:
    """One window around the whole hole, or around the whole photo if there is none."""
    core = bounding_box(hole) or frame_of(hole)
    planner = _Planner(hole, framing, framing.smallest)
    return planner.centred(core, max(planner.size_around(core), core.longest))


class _Planner:
    def __init__(self, hole: np.ndarray, framing: Framing, smallest: int) -> None:
        self.hole, self.side, self.margin, self.smallest = hole, framing.side, framing.margin, smallest
        self.close_up = framing.close_up
        # Windows stay inside the photo, unless it is narrower than the smallest window.
        self.largest = max(min(hole.shape), min(max(self.side, smallest), max(hole.shape)))

    def size_around(self, box: Box) -> int:
        if self.margin is not None:
            wanted = max(box.longest + 2 * self.margin, self.smallest)
        elif self.close_up is not None:
            wanted = max(math.ceil(box.longest * (1 + 2 * self.close_up)), self.smallest // MOST_ENLARGED)
        elif box.longest <= self.smallest * (1 - 2 * LEAST_NATIVE_MARGIN):
            wanted = self.smallest
        else:
            wanted = math.ceil(box.longest * (1 + 2 * CONTEXT))
        return min(wanted, self.largest)

    def centred(self, core: Box, size: int) -> Window:
        height, width = self.hole.shape
        left = max(0, min((core.left + core.right - size) // 2, width - size))
        top = max(0, min((core.top + core.bottom - size) // 2, height - size))
        return Window(Box(left, top, left + size, top + size), core)

    def cover(self, bounds: Box) -> Iterator[Window]:
        """Compact holes that fit one window share it; each long hole gets a chain of its own."""
        groups: list[Box] = []
        for box, thickness in self.separate_holes(bounds):
            if not self.is_compact(box, thickness):
                yield from self.chain(box, thickness)
                continue
            for index, group in enumerate(groups):
                if self.can_share(group, box):
                    groups[index] = group.union(box)
                    break
            else:
                groups.append(box)
            if len(groups) > MAX_WINDOWS:
                break
        yield from (self.centred(group, self.size_around(group)) for group in groups)

    def can_share(self, first: Box, second: Box) -> bool:
        both, sizes = first.union(second), (self.size_around(first), self.size_around(second))
        if both.longest > self.largest * (1 - 2 * LEAST_NATIVE_MARGIN):
            return False
        return self.size_around(both) <= min(sizes)

    def is_compact(self, box: Box, thickness: float) -> bool:
        for extent, length in zip((box.height, box.width), self.hole.shape, strict=True):
            if length > self.largest and extent > self.largest * (1 - LEAST_NATIVE_MARGIN):
                return False  # one window would leave out what lies at the hole's two ends
        if self.margin is not None or box.longest <= self.smallest * (1 - 2 * LEAST_NATIVE_MARGIN):
            return True
        spans_photo = box.height == self.hole.shape[0] or box.width == self.hole.shape[1]
        return box.longest <= LONGEST_OBJECT * thickness and not spans_photo

    def separate_holes(self, bounds: Box) -> Iterator[tuple[Box, float]]:
        """The box and the thickness of each hole. Holes that nearly touch are one."""
        if bounds.longest <= self.smallest * (1 - 2 * LEAST_NATIVE_MARGIN):
            yield bounds, bounds.longest
            return
        cell = math.ceil(bounds.longest / MAP_SIDE)
        columns, rows = math.ceil(bounds.width / cell), math.ceil(bounds.height / cell)
        cells = resample_hole(self.hole[bounds.slices], (columns, rows))
        depth = ndimage.distance_transform_edt(np.pad(cells, 1))[1:-1, 1:-1]
        labels = ndimage.label(ndimage.maximum_filter(cells, self.side // 16 // cell + 1), np.ones((3, 3)))[0] * cells
        for label, (ys, xs) in enumerate(ndimage.find_objects(labels), 1):
            left, right = xs.start * bounds.width // columns, -(-xs.stop * bounds.width // columns)
            top, bottom = ys.start * bounds.height // rows, -(-ys.stop * bounds.height // rows)
            if box := bounding_box(self.hole, Box(left, top, right, bottom).moved(bounds.left, bounds.top)):
                yield box, 2 * cell * depth[ys, xs][labels[ys, xs] == label].max()

    def chain(self, box: Box, thickness: float) -> Iterator[Window]:
        """Overlapping windows on a grid over `box`, wherever it holds some hole."""
        if self.margin is not None:
            size = round(thickness) + 2 * self.margin
        else:
            size = self.smallest if thickness <= self.smallest / 2 + 4 else round(STROKE_WINDOW * thickness)
        size = min(max(size, self.smallest), self.largest)
        height, width = self.hole.shape
        rows, columns = _cuts(box.top, box.bottom, size, height), _cuts(box.left, box.right, size, width)
        for (top, bottom), (left, right) in product(pairwise(rows), pairwise(columns)):
            if core := bounding_box(self.hole, Box(left, top, right, bottom)):
                yield self.centred(core, size)


def _cuts(start: int, stop: int, size: int, length: int) -> list[int]:
    """Split start..stop into the fewest pieces that leave context in windows of `size`, bar at the photo's edge."""
    context = int(size * OVERLAP)
    low, high = max(start - context, 0) + context, min(stop + context, length) - context
    pieces = max(1, math.ceil((high - low) / (size - 2 * context)))
    return [start, *(low + (high - low) * index // pieces for index in range(1, pieces)), stop]


def _schedule(windows: list[Window], hole: np.ndarray) -> list[list[Window]]:
    """Fine windows go before coarse ones, and the fill spreads outwards from what is known."""

    def known_share(window: Window) -> float:
        step = max(1, window.square.width // 64)
        return 1 - hole[window.square.slices][::step, ::step].mean()

    def sees(window: Window, other: Window) -> bool:
        return window.square.overlaps(other.core)

    known = {window: known_share(window) for window in windows}
    waiting = sorted(known, key=lambda window: (window.square.width, -known[window]))
    rounds: list[list[Window]] = []
    while waiting:
        done = [window for batch in rounds for window in batch]
        ready = [one for one in waiting if known[one] >= LEAST_KNOWN or any(sees(one, other) for other in done)]
        batch: list[Window] = []
        for window in ready or waiting[:1]:
            if not any(sees(window, other) or sees(other, window) for other in batch):
                batch.append(window)
        rounds.append(batch)
        waiting = [window for window in waiting if window not in batch]
    return rounds
