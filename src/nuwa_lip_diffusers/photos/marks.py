"""The marks in a mask's brightness: every one counts, however dim, and a soft edge is cut at half its height."""

import math

import numpy as np
from scipy import ndimage

from .geometry import box_around, grow_hole

NOISE = 1 / 8  # of the peak: JPEG's ripples stay below this, once they are RIPPLE pixels from an edge
RIPPLE = 12
HARD_EDGE = 4  # pixels from backdrop to peak, at most


def find_marks(strength: np.ndarray) -> np.ndarray:
    """bool (H, W) from `strength` (H, W), whose backdrop is below half of its peak."""
    backdrop, peak = strength.min().item(), strength.max().item()
    marks = np.zeros(strength.shape, bool)  # the rows that stay unwritten take no memory
    box = box_around(strength, RIPPLE)
    part, bright = strength[box.slices], strength[box.slices] >= _half(peak)
    dim = (part > backdrop) & ~bright
    if not dim.any():
        marks[box.slices] = bright
        return marks
    edge = math.ceil((peak - backdrop) / _usual_step(part, bright))
    if edge <= HARD_EDGE and _is_flat_paint(part, dim) and not _has_ripples(part[bright], peak):
        marks[box.slices] = bright | dim  # label numbers, or colours without soft edges
    else:
        level = max(backdrop, _backdrop_under_noise(strength, peak))
        marks[box.slices] = _with_dim_marks(part, bright, level, level + NOISE * (peak - level), edge)
    return marks


def _half(peak: float) -> float:
    return peak / 2 if isinstance(peak, float) else (peak + 1) // 2  # a whole number compares without a copy


def _usual_step(strength: np.ndarray, bright: np.ndarray) -> float:
    """The median difference between neighbours on either side of the outline of `bright`."""
    steps = []
    for values, inside in ((strength, bright), (strength.T, bright.T)):
        crossing = inside[1:] != inside[:-1]
        steps.append(np.abs(values[1:][crossing].astype(np.float64) - values[:-1][crossing]))
    return float(np.median(np.concatenate(steps)))


def _is_flat_paint(strength: np.ndarray, dim: np.ndarray) -> bool:
    """Whether most dim levels fill areas. Those of soft edges and of noise lie in lines and specks."""
    across = np.pad(strength[:, 1:] == strength[:, :-1], ((0, 0), (1, 1)))
    down = np.pad(strength[1:] == strength[:-1], ((1, 1), (0, 0)))
    flat = (across[:, 1:] | across[:, :-1]) & (down[1:] | down[:-1])
    _, level, count = np.unique(strength[dim], return_inverse=True, return_counts=True)
    return bool(np.mean(np.bincount(level, flat[dim]) > count / 2) > 0.5)


def _has_ripples(levels: np.ndarray, peak: float) -> bool:
    """Whether many of the bright `levels` lie just under the peak, as in a JPEG, even one that was enlarged."""
    shares = np.unique(levels) / peak
    return bool((shares > 1 - NOISE).sum() > max(3, (shares <= 1 - NOISE).sum()))


def _backdrop_under_noise(strength: np.ndarray, peak: float) -> float:
    step = max(1, min(strength.shape) // 128)
    sample = strength[::step, ::step]
    dark = sample[sample < peak / 2]
    return float(np.percentile(dark, 25)) if dark.size else 0.0


def _with_dim_marks(strength: np.ndarray, marks: np.ndarray, backdrop: float, floor: float, edge: int) -> np.ndarray:
    """Add the paint above `floor` that lies too far from the brighter marks to be their edge, brightest first."""
    reach = max(2 * edge, RIPPLE)
    while (apart := (strength > floor) & ~marks).any() and (apart := apart & ~grow_hole(marks, reach)).any():
        half = (strength[apart].max().item() + backdrop) / 2
        # The local mean closes the pits that a bright neighbour's ripples leave in a dim mark.
        above_half = (strength >= half) | (ndimage.uniform_filter(strength, 3, np.float32) >= half)
        marks = marks | (above_half & grow_hole(apart & above_half, reach + RIPPLE))
    return marks
