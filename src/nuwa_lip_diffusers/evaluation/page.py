"""index.html: the table and a grid of pictures, in one file that needs nothing else."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from ..files import staged
from ..photos.geometry import box_around, frame_of
from .report import Report
from .store import Entry, MethodOutputs, Store

QUALITY = 92  # high enough to leave a seam as it is
SURROUNDINGS = 48  # pixels shown around a hole in a large photo


def write_page(report: Report, store: Store, all_outputs: Sequence[MethodOutputs], entries: Sequence[Entry]) -> None:
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    environment.filters["data_uri"] = _data_uri
    environment.globals["shown_part"] = _whole if report.data["mode"] == "captions" else _near_hole
    parts = environment.get_template("page.html").generate(
        report=report, metrics=report.metrics.values(), store=store, all_outputs=all_outputs, entries=entries
    )
    # A file name that is not UTF-8 must not cost the whole report.
    with staged(store.folder / "index.html") as draft, draft.open("w", encoding="utf-8", errors="replace") as file:
        file.writelines(parts)


def _whole(hole: np.ndarray) -> tuple[slice, slice]:
    return frame_of(hole).slices


def _near_hole(hole: np.ndarray) -> tuple[slice, slice]:
    return box_around(hole, SURROUNDINGS).slices


def _data_uri(picture: np.ndarray) -> str:
    content = io.BytesIO()
    Image.fromarray(picture).save(content, "WEBP", quality=QUALITY)
    return f"data:image/webp;base64,{base64.b64encode(content.getvalue()).decode()}"
