"""How a removal compares with what the photo really had there, at the photo's own resolution."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from ..photos.geometry import box_around
from .truth import Scorer, Scores, Truth

DETAIL_SIGMA, COLOUR_SIGMA = 1.5, 4
RIGHT_DETAIL = (0.75, 1.3)
FINEST = 0.05  # levels; keeps the ratio of two flat areas at 1
SURROUNDINGS = 16  # pixels around a hole's box that are scored with it


def around_the_hole(scorer: Scorer) -> Scorer:
    """Leave out the untouched pixels that are far from the hole, which would only dilute a score."""

    def score(pictures: Sequence[np.ndarray], truth: Truth) -> list[Scores]:
        part = box_around(truth.hole, SURROUNDINGS).slices
        return scorer([one[part] for one in pictures], replace(truth, photo=truth.photo[part], hole=truth.hole[part]))

    return score


def for_removals(scorer: Scorer, name: str) -> Scorer:
    """On a blemish, the score `name` does not apply."""
    return lambda pictures, truth: [{name: np.nan} for _ in pictures] if truth.blemish else scorer(pictures, truth)


def score_retouching(pictures: Sequence[np.ndarray], truth: Truth) -> list[Scores]:
    true_detail = fine_detail(truth.photo, truth.hole)

    def score(picture: np.ndarray) -> Scores:
        error = picture.astype(np.float32) - truth.photo
        ratio = (fine_detail(picture, truth.hole) + FINEST) / (true_detail + FINEST)
        removal = {
            "detail_ratio": ratio,
            "detail_right": 100.0 * (RIGHT_DETAIL[0] <= ratio <= RIGHT_DETAIL[1]),
            "colour_error": np.abs(_blur(error, COLOUR_SIGMA)[truth.hole]).mean(),
        }
        blemish = {
            "plain_error": np.abs(error[truth.hole]).mean(),
            "plain_within": 100.0 * (np.abs(_blur(error, 1)[truth.hole]).max() <= 12),
        }
        return dict.fromkeys([*removal, *blemish], np.nan) | (blemish if truth.blemish else removal)

    return [score(picture) for picture in pictures]


def fine_detail(picture: np.ndarray, hole: np.ndarray) -> float:
    """The mean of what a slight blur takes away in the hole, in levels of 255."""
    values = picture.astype(np.float32)
    return float(np.abs(values - _blur(values, DETAIL_SIGMA))[hole].mean())


def _blur(values: np.ndarray, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter(values, sigma, axes=(0, 1))
