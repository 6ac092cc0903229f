"""Random holes. Each function returns bool (height, width), True in the hole, and covers about the share `area`."""

from collections.abc import Callable, Mapping

import numpy as np
from PIL import Image, ImageDraw

Shape = tuple[int, int]  # an array's: height, width
PART_AREAS = (0.1, 0.3)


def box_mask(rng: np.random.Generator, shape: Shape, area: float) -> np.ndarray:
    """A rectangle anywhere in the frame, at most twice as long as it is wide, relative to the frame."""
    mask = np.zeros(shape, bool)
    left, top, right, bottom = _place_box(rng, shape, area)
    mask[top:bottom, left:right] = True
    return mask


def free_form_mask(rng: np.random.Generator, shape: Shape, area: float) -> np.ndarray:
    """Wandering brush strokes, drawn until they cover `area`."""
    _check_area(area)
    if area > 0.95:  # strokes would take long to find the last corners
        return ~free_form_mask(rng, shape, 1 - area) if area < 1 else np.ones(shape, bool)
    # Each piece of a stroke is drawn in a grey of its own, last piece first, so one threshold keeps just enough.
    scale, limits = np.sqrt(shape[0] * shape[1]), np.array(shape[::-1]) - 1
    reach = scale * np.sqrt(area)
    pieces: list[tuple[list[float], float]] = []
    canvas = Image.new("I", shape[::-1], 0)
    draw = ImageDraw.Draw(canvas)
    while np.count_nonzero(order := np.asarray(canvas)) < area * order.size:
        for _ in range(2 + len(pieces) // 16):
            point, angle, radius = rng.random(2) * limits, rng.uniform(0, 2 * np.pi), rng.uniform(0.06, 0.15) * reach
            for turn in rng.normal(0, 0.5, rng.integers(8, 24)):
                angle += turn
                end = np.clip(point + 0.1 * reach * np.array([np.cos(angle), np.sin(angle)]), 0, limits)
                pieces.append(([*point, *end], radius))
                point = end
        for grey, (line, radius) in enumerate(reversed(pieces), 1):
            draw.line(line, grey, max(1, round(2 * radius)))
            draw.circle(line[2:], radius, grey)
    covered = np.bincount(order.ravel())[:0:-1].cumsum()
    return order >= len(covered) - np.abs(covered - area * order.size).argmin()


def ellipse_mask(rng: np.random.Generator, shape: Shape, area: float) -> np.ndarray:
    """An upright ellipse. It stays inside the frame, so it covers at most pi / 4."""
    canvas = Image.new("1", shape[::-1])
    ImageDraw.Draw(canvas).ellipse(_place_box(rng, shape, min(1, area * 4 / np.pi)), 1)
    return np.array(canvas)


def blob_mask(rng: np.random.Generator, shape: Shape, area: float) -> np.ndarray:
    """The highest parts of smooth noise: one or a few patches with the outlines of objects."""
    _check_area(area)
    noise = Image.fromarray(rng.standard_normal(rng.integers(3, 7, 2), np.float32))
    heights = np.asarray(noise.resize(shape[::-1], Image.Resampling.BICUBIC))
    return heights >= np.quantile(heights[::2, ::2], 1 - area)


def scattered_mask(rng: np.random.Generator, shape: Shape, area: float) -> np.ndarray:
    """Three boxes or ellipses, which may overlap."""
    each = 1 - (1 - area) ** (1 / 3)
    return np.any([(box_mask, ellipse_mask)[rng.integers(2)](rng, shape, each) for _ in range(3)], axis=0)


def parts_mask(rng: np.random.Generator, shape: Shape, area: float) -> np.ndarray:
    """Boxes of 10 to 30% each, as many as come closest to `area` together. They may overlap."""
    _check_area(area)
    unions = [box_mask(rng, shape, rng.uniform(*PART_AREAS))]
    while unions[-1].mean() < min(area, 0.95):  # boxes would take long to find the last corners
        unions.append(unions[-1] | box_mask(rng, shape, rng.uniform(*PART_AREAS)))
    return min(unions[-2:], key=lambda union: abs(union.mean() - area))


def specks_mask(rng: np.random.Generator, shape: Shape, area: float) -> np.ndarray:
    """Up to eight dots, like dust. They are small whatever `area` is."""
    return np.any([ellipse_mask(rng, shape, 10 ** rng.uniform(-3.3, -2)) for _ in range(rng.integers(1, 9))], axis=0)


def wires_mask(rng: np.random.Generator, shape: Shape, area: float) -> np.ndarray:
    """Up to three straight lines across the frame. They are thin whatever `area` is."""
    canvas = Image.new("1", shape[::-1])
    for _ in range(rng.integers(1, 4)):
        ends = np.stack([(0, 1), rng.random(2)], axis=1)[:, rng.permutation(2)] * (np.array(shape[::-1]) - 1)
        ImageDraw.Draw(canvas).line(ends.ravel().tolist(), 1, 1 + round(rng.uniform(0.005, 0.03) * min(shape)))
    return np.array(canvas)


def border_mask(rng: np.random.Generator, shape: Shape, area: float) -> np.ndarray:
    """All but a rectangle, as in outpainting."""
    return ~box_mask(rng, shape, 1 - area)


def whole_mask(rng: np.random.Generator, shape: Shape, area: float) -> np.ndarray:
    """The whole frame, whatever `area` is: only the text is left to go by."""
    return np.ones(shape, bool)


SHAPES: dict[str, Callable[[np.random.Generator, Shape, float], np.ndarray]] = {
    "box": box_mask,
    "free_form": free_form_mask,
    "ellipse": ellipse_mask,
    "blob": blob_mask,
    "scattered": scattered_mask,
    "parts": parts_mask,
    "specks": specks_mask,
    "wires": wires_mask,
    "border": border_mask,
    "whole": whole_mask,
}


def mixed_mask(
    rng: np.random.Generator, shape: Shape, shares: Mapping[str, float], areas: tuple[float, float]
) -> np.ndarray:
    """One of `SHAPES`, chosen by its share, with an area drawn evenly between the two `areas`."""
    weights = np.array(list(shares.values()))
    return SHAPES[rng.choice(list(shares), p=weights / weights.sum())](rng, shape, rng.uniform(*areas))


def _place_box(rng: np.random.Generator, shape: Shape, area: float) -> tuple[int, int, int, int]:
    """Left, top, right and bottom."""
    _check_area(area)
    tallness = np.clip(np.sqrt(area * 2 ** rng.uniform(-1, 1)), area, 1)
    height = max(1, round(shape[0] * tallness))
    width = int(np.clip(round(area * shape[0] * shape[1] / height), 1, shape[1]))
    top, left = int(rng.integers(shape[0] - height + 1)), int(rng.integers(shape[1] - width + 1))
    return left, top, left + width, top + height


def _check_area(area: float) -> None:
    if not 0 < area <= 1:
        raise ValueError(f"a mask's area is a share above 0 and up to 1, not {area}")
