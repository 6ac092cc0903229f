"""From each picture's scores to each method's estimates."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from .inception import FEATURES
from .report import METRICS, Result
from .scorers import Scorers
from .statistics import Estimate, FrechetDistance, Tally, draw_counts
from .store import Entry, MethodOutputs

BLOCK = 250  # photos whose features are in memory at once
MEANS = ("clip_score", "lpips", "psnr", "outside_change", "seam_step", "seconds")
OF_ORIGINALS = ("clip_score", "seam_step")  # all else compares with them


def summarise(
    entries: Sequence[Entry], originals: MethodOutputs, albums: Sequence[MethodOutputs], scorers: Scorers
) -> list[Result]:
    """A result for the originals, and then for each album, with its paired difference from the first album."""
    results: list[Result] = []
    first: dict[str, Tally] = {}
    for album in (originals, *albums):
        tallies, whole_set, black = _tally(entries, originals, album, scorers)
        if album is originals:
            tallies = {name: tally for name, tally in tallies.items() if name in OF_ORIGINALS}
        estimates = {name: Estimate.of(tally.draws) for name, tally in tallies.items()} | whole_set
        differences = {name: Estimate.of(tallies[name].draws - tally.draws) for name, tally in first.items()}
        metrics = {name: estimates.get(name) for name in METRICS}
        results.append(Result(album.name, album.settings, album.folder.name, metrics, differences, black))
        if album is albums[0]:
            first = tallies
    return results


def _tally(
    entries: Sequence[Entry], originals: MethodOutputs, album: MethodOutputs, scorers: Scorers
) -> tuple[dict[str, Tally], dict[str, Estimate], int]:
    """The metrics with intervals, those without, and the number of black pictures."""
    tallies: dict[str, Tally] = defaultdict(Tally)
    rng = np.random.default_rng(0)  # the same resamples for every method
    wants_fid = "fid" not in scorers.missing and album is not originals and len(entries) > 1
    fid, peak, black = FrechetDistance(FEATURES) if wants_fid else None, 0.0, 0
    blocks = -(-len(entries) // BLOCK)
    for start in range(blocks):
        block = entries[start::blocks]  # interleaved, so that each block is like the whole
        real, found, counts = _columns(originals, block), _columns(album, block), draw_counts(len(block), rng)
        for name in MEANS:
            if name in found and name not in scorers.missing:
                tallies[name].add_values(found[name], counts)
        if "clip_distance" not in scorers.missing:
            tallies["clip_distance"].add_distance(real["clip_features"], found["clip_features"], counts)
        if fid:
            fid.add(real["inception_features"], found["inception_features"])
        peak, black = max([peak, *found.get("peak_memory", [])]), black + int(found["black"].sum())
    whole_set = ({"peak_memory": Estimate(float(peak))} if peak else {}) | ({"fid": fid.estimate()} if fid else {})
    return tallies, whole_set, black


def _columns(album: MethodOutputs, block: Sequence[Entry]) -> dict[str, np.ndarray]:
    """The scores that the whole block has: an earlier run may have had other judges."""
    rows = [album.scores(entry) | album.costs(entry) for entry in block]
    return {name: np.array([row[name] for row in rows]) for name in set.intersection(*map(set, rows))}
