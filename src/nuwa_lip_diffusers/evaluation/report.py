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
    "detail_right": Metric("Right detail %", "↑", 0, "Removals with 0.75 to 1.3 of the true fine detail."),
    "detail_ratio": Metric("Detail", "", 2, "A removal's fine detail as a share of the true one."),
    "colour_error": Metric("Colour", "↓", 2, "A removal's mean error after a blur of 4 px, in levels of 255."),
    "plain_error": Metric("Blemish error", "↓", 2, "Mean error in specks, spots and wires on plain areas, in levels."),
    "plain_within": Metric("Blemishes gone %", "↑", 0, "Those nowhere off by over 12 levels, after a blur of 1 px."),
    "named_by_clip": Metric("Named by CLIP %", "↑", 0, "The noun is CLIP's choice among 16 nouns and 9 backgrounds."),
    "named_by_detr": Metric("Named by DETR %", "↑", 0, "DETR detects the noun. It knows 12 of the 16."),
    "invented_by_clip": Metric("Invented, CLIP %", "↓", 0, "Without a prompt, CLIP sees a noun that was not there."),
    "invented_by_detr": Metric("Invented, DETR %", "↓", 0, "Without a prompt, DETR sees a noun that was not there."),
    "seconds": Metric("Seconds", "↓", 2, "For one photo, after a warm-up call."),
    "peak_memory": Metric("Peak MB", "↓", 0, "Tensors on a GPU; the whole process on a CPU."),
}
COSTS = ("seconds", "peak_memory")
MODE_METRICS = {
    "captions": ("fid", "clip_score", "clip_distance", "lpips", "psnr", "outside_change", "seam_step", *COSTS),
    "retouching": (
        "detail_right",
        "detail_ratio",
        "lpips",
        "colour_error",
        "seam_step",
        "plain_error",
        "plain_within",
        *COSTS,
    ),
    "insertion": ("named_by_clip", "named_by_detr", "invented_by_clip", "invented_by_detr", *COSTS),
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

    @property
    def metrics(self) -> dict[str, Metric]:
        return {name: METRICS[name] for name in MODE_METRICS[self.data["mode"]]}

    def save(self, path: Path) -> None:
        with staged(path) as draft:
            draft.write_text(json.dumps(asdict(self), indent=2, allow_nan=False) + "\n", encoding="utf-8")

    def cells(self, result: Result, differences: bool = False) -> list[tuple[str, str]]:
        """The value and the interval of each of `metrics`, as text."""
        estimates = result.difference_from_first if differences else result.metrics
        sign, is_original = "+" if differences else "", result is self.results[0]
        return [
            _as_text(estimate, f"{sign}z.{metric.digits}f")
            if (estimate := estimates.get(name))
            else ("missing" if name in self.missing and not is_original else "", "")
            for name, metric in self.metrics.items()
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
        rows = [["", *(metric.label for metric in self.metrics.values())]]
        for result in self.results[2:] if differences else self.results:
            cells = self.cells(result, differences)
            rows.append([result.name, *(f"{value} ({span})" if span else value for value, span in cells)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * width for width in widths])
        return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def _as_text(estimate: Estimate, form: str) -> tuple[str, str]:
    value, low, high = ("" if number is None else format(number, form) for number in astuple(estimate))
    return value, f"{low} to {high}" if low != high else ""
