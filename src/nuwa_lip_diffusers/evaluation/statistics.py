"""Means and set distances with bootstrap intervals, gathered block by block in constant memory."""

from dataclasses import dataclass, field

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torchmetrics.image.fid import FrechetInceptionDistance

RESAMPLES = 2000
KERNEL_WIDTH, MMD_SCALE = 10, 1000  # CMMD's constants (Jayasumana et al., 2024)


def draw_counts(photos: int, rng: np.random.Generator) -> np.ndarray:
    """(1 + RESAMPLES, photos): how often each photo counts, first in the data as it is and then in each resample."""
    return np.vstack([np.ones(photos), rng.multinomial(photos, np.full(photos, 1 / photos), RESAMPLES)])


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% percentile interval, if it has one."""

    value: float
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, draws: np.ndarray) -> "Estimate | None":
        """From the rows of `draw_counts`. None if nothing was measured."""
        if np.isnan(draws[0]):
            return None
        return cls(float(draws[0]), *map(float, np.nanpercentile(draws[1:], [2.5, 97.5])))


@dataclass
class Tally:
    """One metric of one method. Tallies that were fed the same counts can be subtracted: the bootstrap is paired."""

    sums: np.ndarray = field(default_factory=lambda: np.zeros(1 + RESAMPLES))
    weights: np.ndarray = field(default_factory=lambda: np.zeros(1 + RESAMPLES))

    def add_values(self, values: np.ndarray, counts: np.ndarray) -> None:
        """`values` (photos,), NaN where the metric does not apply."""
        self.sums += counts @ np.nan_to_num(values)
        self.weights += counts @ ~np.isnan(values)

    def add_distance(self, real: np.ndarray, filled: np.ndarray, counts: np.ndarray) -> None:
        """The unbiased squared MMD between two sets of features (photos, D) whose rows correspond.

        A fill shares most of its pixels with its own photo, so that pair is left out like a photo with itself.
        """
        across = _kernel(real, filled)
        terms = _kernel(real, real) + _kernel(filled, filled) - across - across.T
        np.fill_diagonal(terms, 0)
        self.sums += MMD_SCALE * ((counts @ terms) * counts).sum(1)
        self.weights += counts.sum(1) ** 2 - (counts**2).sum(1)

    @property
    def draws(self) -> np.ndarray:
        return self.sums / np.where(self.weights > 0, self.weights, np.nan)


def _kernel(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.exp(-cdist(first, second, "sqeuclidean") / (2 * KERNEL_WIDTH**2))


class FrechetDistance:
    """torchmetrics' FID, fed with features (photos, D) that are already computed."""

    def __init__(self, dimensions: int) -> None:
        features_as_given = torch.nn.Identity()
        features_as_given.num_features = torch.tensor(dimensions)
        self.metric = FrechetInceptionDistance(features_as_given)

    def add(self, real: np.ndarray, filled: np.ndarray) -> None:
        self.metric.update(torch.from_numpy(real), real=True)
        self.metric.update(torch.from_numpy(filled), real=False)

    def estimate(self) -> Estimate:
        """Without an interval: FID grows as the distinct photos get fewer, so every resample would lie above it."""
        return Estimate(float(self.metric.compute()))
