"""From each picture's scores to each method's estimates."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from .inception import FEATURES
from .report import Result
from .scorers import Scorers
from .statistics import Estimate, FrechetDistance, Tally, draw_counts
from .store import Entry, MethodOutputs

BLOCK = 250  # photos whose features are in memory at once
WHOLE_SET = ("fid", "clip_distance", "peak_memory")  # the other metrics are means
OF_ORIGINALS = ("clip_score", "seam_step")  # all else compares with them


def summarise(
    entries: Sequence[Entry],
    originals: MethodOutputs,
    all_outputs: Sequence[MethodOutputs],
    scorers: Scorers,
    names: Sequence[str],
) -> list[Result]:
    """A result for the originals, and then for each method, with its paired difference from the first method."""
    results: list[Result] = []
    first: dict[str, Tally] = {}
    for outputs in (originals, *all_outputs):
        tallies, whole_set, black = _tally(entries, originals, outputs, scorers, names)
        if outputs is originals:
            tallies = {name: tally for name, tally in tallies.items() if name in OF_ORIGINALS}
        estimates = {name: Estimate.of(tally.draws) for name, tally in tallies.items()} | whole_set
        differences = {name: Estimate.of(tallies[name].draws - tally.draws) for name, tally in first.items()}
        metrics = {name: estimates.get(name) for name in names}
        results.append(Result(outputs.name, outputs.settings, outputs.folder.name, metrics, differences, black))
        if outputs is all_outputs[0]:
            first = tallies
    return results


def _tally(
    entries: Sequence[Entry], originals: MethodOutputs, outputs: MethodOutputs, scorers: Scorers, names: Sequence[str]
) -> tuple[dict[str, Tally], dict[str, Estimate], int]:
    """The metrics with intervals, those without, and the number of black pictures."""
    tallies: dict[str, Tally] = defaultdict(Tally)
    rng = np.random.default_rng(0)  # the same resamples for every method
    measured = [name for name in names if name not in scorers.missing]
    wants_fid = "fid" in measured and outputs is not originals and len(entries) > 1
    fid, peak, black = FrechetDistance(FEATURES) if wants_fid else None, 0.0, 0
    blocks = -(-len(entries) // BLOCK)
    for start in range(blocks):
        block = entries[start::blocks]  # interleaved, so that each block is like the whole
        real, found, counts = _columns(originals, block), _columns(outputs, block), draw_counts(len(block), rng)
        for name in measured:
            if name in found and name not in WHOLE_SET:
                tallies[name].add_values(found[name], counts)
        if "clip_distance" in measured:
            tallies["clip_distance"].add_distance(real["clip_features"], found["clip_features"], counts)
        if fid:
            fid.add(real["inception_features"], found["inception_features"])
        peak, black = max([peak, *found.get("peak_memory", [])]), black + int(found["black"].sum())
    whole_set = ({"peak_memory": Estimate(float(peak))} if peak else {}) | ({"fid": fid.estimate()} if fid else {})
    return tallies, whole_set, black


def _columns(outputs: MethodOutputs, block: Sequence[Entry]) -> dict[str, np.ndarray]:
    """The scores that the whole block has: an earlier run may have had other judges."""
    rows = [outputs.scores(entry) | outputs.costs(entry) for entry in block]
    return {name: np.array([row[name] for row in rows]) for name in set.intersection(*map(set, rows))}
