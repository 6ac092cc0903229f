"""The outcome of an evaluation, as metrics.json and as a table."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..files import staged
from .statistics import Estimate


@dataclass(frozen=True)
class Metric:
    label: str
    digits: int
    meaning: str


METRICS = {
    "fid": Metric("FID ↓", 2, "Fréchet distance of Inception features. It needs thousands of photos."),
    "clip_score": Metric("CLIP score ↑", 2, "100 times the cosine between picture and caption, by CLIP ViT-B/32."),
    "clip_distance": Metric("CLIP distance ↓", 3, "Unbiased MMD between CLIP features of pictures and originals."),
    "lpips": Metric("LPIPS ↓", 3, "Perceptual distance from the original, by VGG16."),
    "psnr": Metric("PSNR ↑", 2, "In dB, over the whole picture. It favours blurred fills."),
    "outside_change": Metric("Outside ↓", 2, "Mean change outside the mask, in levels of 255."),
    "seam_step": Metric("Seam", 2, "Mean step across the mask's edge, in levels of 255. The original's is natural."),
    "seconds": Metric("Seconds ↓", 2, "For one photo, after a warm-up call."),
    "peak_memory": Metric("Peak MB ↓", 0, "Tensors on a GPU; the whole process on a CPU."),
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
        return [self._cell(name, estimates.get(name), "+" if differences else "") for name in METRICS]

    def _cell(self, name: str, estimate: Estimate | None, sign: str) -> tuple[str, str]:
        if estimate is None:
            return "missing" if name in self.missing else "", ""
        form = f"{sign}z.{METRICS[name].digits}f"
        has_width = estimate.low is not None and f"{estimate.low:{form}}" != f"{estimate.high:{form}}"
        return f"{estimate.value:{form}}", f"{estimate.low:{form}} to {estimate.high:{form}}" if has_width else ""

    def notes(self) -> list[str]:
        """What a reader of the table must know."""
        notes = [f"{METRICS[name].label[:-2]} is missing: {reason}" for name, reason in self.missing.items()]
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
