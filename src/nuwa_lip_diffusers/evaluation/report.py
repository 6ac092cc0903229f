"""The outcome of an evaluation, as metrics.json and as a table."""

import json
from collections.abc import Mapping
from dataclasses import asdict, astuple, dataclass
from pathlib import Path
from typing import Any

from ..files import staged
from .statistics import Estimate


@dataclass(frozen=True)
class Metric:
    label: str
    better: str  # an arrow, for the page only: not every terminal can print one
    digits: int
    meaning: str


METRICS = {
    "fid": Metric("FID", "↓", 2, "Fréchet distance of Inception features. It needs thousands of photos."),
    "clip_score": Metric("CLIP score", "↑", 2, "100 times the cosine between picture and caption, by CLIP ViT-B/32."),
    "clip_distance": Metric("CLIP distance", "↓", 3, "Unbiased MMD between CLIP features of pictures and originals."),
    "lpips": Metric("LPIPS", "↓", 3, "Perceptual distance from the original, by VGG16."),
    "psnr": Metric("PSNR", "↑", 2, "In dB, over the whole picture. It favours blurred fills."),
    "outside_change": Metric("Outside", "↓", 2, "Mean change outside the mask, in levels of 255."),
    "seam_step": Metric(
        "Seam", "", 2, "Mean step across the mask's edge, in levels of 255. The original's is natural."
    ),
    "seconds": Metric("Seconds", "↓", 2, "For one photo, after a warm-up call."),
    "peak_memory": Metric("Peak MB", "↓", 0, "Tensors on a GPU; the whole process on a CPU."),
}


@dataclass(frozen=True)
class Result:
    name: str
    settings: Mapping[str, Any]
    folder: str  # under pictures/
    metrics: Mapping[str, Estimate | None]
    difference_from_first: Mapping[str, Estimate | None]
    black_pictures: int


@dataclass(frozen=True)
class Report:
    """`results` starts with the originals. `missing` metrics and `skipped` photos each have their reason."""

    data: Mapping[str, Any]
    results: list[Result]
    missing: Mapping[str, str]
    skipped: Mapping[str, str]

    def save(self, path: Path) -> None:
        with staged(path) as draft:
            draft.write_text(json.dumps(asdict(self), indent=2, allow_nan=False) + "\n", encoding="utf-8")

    def cells(self, result: Result, differences: bool = False) -> list[tuple[str, str]]:
        """The value and the interval of each of `METRICS`, as text."""
        estimates = result.difference_from_first if differences else result.metrics
        sign, is_original = "+" if differences else "", result is self.results[0]
        return [
            _as_text(estimate, f"{sign}z.{metric.digits}f")
            if (estimate := estimates.get(name))
            else ("missing" if name in self.missing and not is_original else "", "")
            for name, metric in METRICS.items()
        ]

    def notes(self) -> list[str]:
        """What a reader of the table must know."""
        notes = [f"{METRICS[name].label} is missing: {reason}" for name, reason in self.missing.items()]
        if self.skipped:
            name, reason = next(iter(self.skipped.items()))
            notes.append(f"Photos skipped: {len(self.skipped)}, listed in metrics.json. The first is {name}: {reason}")
        notes += [
            f"Black pictures from {result.name}: {result.black_pictures}. A safety checker returns those; they count."
            for result in self.results
            if result.black_pictures
        ]
        return notes + sorted({result.settings["note"] for result in self.results if "note" in result.settings})

    def to_markdown(self, differences: bool = False) -> str:
        rows = [["", *(metric.label for metric in METRICS.values())]]
        for result in self.results[2:] if differences else self.results:
            cells = self.cells(result, differences)
            rows.append([result.name, *(f"{value} ({span})" if span else value for value, span in cells)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * width for width in widths])
        return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def _as_text(estimate: Estimate, form: str) -> tuple[str, str]:
    value, low, high = ("" if number is None else format(number, form) for number in astuple(estimate))
    return value, f"{low} to {high}" if low != high else ""
