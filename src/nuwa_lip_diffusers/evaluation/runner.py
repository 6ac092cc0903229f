"""An evaluation from start to end: read the cases, paint, score, sum up."""

import os
from collections import ChainMap
from collections.abc import Iterable
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from ..data.layouts import open_evaluation_data
from ..models.devices import best_device
from .cases import Protocol, read_cases
from .costs import measure_costs
from .inception import check_weights
from .methods import Method, classical_fill, patch_fill
from .page import write_page
from .report import MODE_METRICS, Report
from .scorers import Scorers, load_scorers
from .store import Entry, MethodOutputs, Store, with_wrong_captions
from .summary import summarise
from .truth import Truth

progress = partial(tqdm, unit="photo", disable=None, leave=False)


def evaluate(
    data: str | os.PathLike[str],
    methods: Iterable[Method],
    output: str | os.PathLike[str],
    protocol: Protocol | None = None,
    *,
    floor: bool = True,
    images: Path | None = None,
    inception: Path | None = None,
    device: str | None = None,
    rows: int = 24,
) -> Report:
    """Write metrics.json and index.html into `output`, using whatever an earlier run finished there.

    Differences are taken from the first of `methods`. `floor` adds the classical fills, and `rows` cases are shown.
    """
    data, output, protocol = os.fspath(data), Path(output), protocol or Protocol()
    if output.resolve().is_relative_to(Path(data).expanduser().resolve()):
        raise ValueError(f"{output} lies inside the data, so its pictures would be read as photos: put it elsewhere")
    if rows < 0:
        raise ValueError(f"the page's rows must be 0 or more, not {rows}")
    if inception is not None:
        check_weights(inception)
    store = Store(output)
    entries, skipped = _read(data, images, protocol, store)

    # Nothing else is in memory while a method paints: `map` lets go of each in turn, and the judges come last.
    peers = [classical_fill(), patch_fill() if protocol.mode == "retouching" else None] if floor else []
    floors = [_paint(store, entries, peer) for peer in peers if peer]
    all_outputs = [*map(partial(_paint, store, entries), methods), *floors]
    scorers = load_scorers(protocol.mode, torch.device(device or best_device()), inception)
    _score(store, entries, [store.originals, *all_outputs], scorers)

    facts = {"source": data, "photos": len(entries), "mean_hole_area": float(np.mean([e.area for e in entries]))}
    results = summarise(entries, store.originals, all_outputs, scorers, MODE_METRICS[protocol.mode])
    report = Report(facts | asdict(protocol), results, scorers.missing, skipped)
    report.save(output / "metrics.json")
    write_page(report, store, all_outputs, entries[:rows])
    return report


def _read(data: str, images: Path | None, protocol: Protocol, store: Store) -> tuple[list[Entry], dict[str, str]]:
    dataset = open_evaluation_data(data, images, protocol.needs_objects)
    entries = [store.add_case(case) for case in progress(read_cases(dataset, protocol), "Reading")]
    if not entries:
        reason = next(iter(dataset.skipped.values()), "it holds too few")
        raise ValueError(f"found no photo to use in {data}: {reason}")
    return with_wrong_captions(entries), dataset.skipped


def _paint(store: Store, entries: list[Entry], method: Method) -> MethodOutputs:
    if method.wrong_captions and len({entry.caption for entry in entries}) < 2:
        raise ValueError("shuffling the captions needs at least two that differ")
    outputs = store.outputs_of(method)
    waiting = [entry for entry in entries if not outputs.path(entry).exists()]
    for entry in progress(waiting, method.name):
        photo = store.originals.picture(entry) if method.sees_hole else store.blanked(entry)
        prompt = entry.wrong_caption if method.wrong_captions else entry.caption
        fill = partial(method.fill, photo, store.holes.picture(entry), prompt, entry.seed)
        if entry is waiting[0]:
            fill()  # a first call also pays for setting up
        with measure_costs(method.device) as costs:
            picture = fill()
        outputs.add_picture(entry, picture, costs)
    return outputs


@torch.no_grad()
def _score(store: Store, entries: list[Entry], all_outputs: list[MethodOutputs], scorers: Scorers) -> None:
    for entry in progress(entries, "Scoring"):
        found = [(outputs, outputs.scores(entry)) for outputs in all_outputs]
        waiting = [(outputs, scores) for outputs, scores in found if scorers.by_name.keys() - scores.keys()]
        if not waiting:
            continue
        truth = Truth(store.originals.picture(entry), store.holes.picture(entry), entry.caption, entry.blemish)
        pictures = [outputs.picture(entry) for outputs, _ in waiting]
        verdicts = [scorer(pictures, truth) for scorer in scorers.by_name.values()]
        for (outputs, scores), *news in zip(waiting, *verdicts, strict=True):
            outputs.set_scores(entry, dict(ChainMap(*news, scores)))
