"""What the browser is told: JSON that holds ids in place of pictures."""

import time
from collections.abc import Sequence

from pydantic import JsonValue

from .guard import UPLOAD_MEGABYTES
from .marks import Marks
from .models import Model
from .options import FOR_EVERY_MODEL, FOR_PIPELINES
from .pictures import Picture
from .session import Session
from .steps import Offer, Step


def describe_server(models: Sequence[Model]) -> JsonValue:
    taken = {name: box for name, box in FOR_PIPELINES.items() if any(model.takes(name) for model in models)}
    return {
        "models": [model.name for model in models],
        "megabytes": UPLOAD_MEGABYTES,
        "options": [
            {"name": name, "label": box.label, "whenEmpty": box.when_empty}
            for name, box in (FOR_EVERY_MODEL | taken).items()
        ],
    }


def describe_session(session: Session) -> JsonValue:
    moment, run = time.monotonic(), session.run  # before the step: no fill is called over while its result is missing
    return {
        "moment": moment,  # answers can overtake each other
        "step": _describe_step(session.history.current) if session.history else None,
        "run": None if run is None else {"finished": run.finished, "ahead": run.ahead},
        "isDownloading": session.is_downloading,
        "canUndo": session.can_undo,
        "canRedo": session.can_redo,
        "notice": None if session.notice is None else {"id": session.notice[0], "text": session.notice[1]},
    }


def find_shown(step: Step, shown_id: str) -> Picture | Marks | None:
    """What an id in the step's description stands for."""
    shown: list[Picture | Marks] = [step.picture, step.marks]
    if step.offer is not None:
        shown += [step.offer.before, *(fill.picture for fill in step.offer.fills)]
    return next((item for item in shown if item.id == shown_id), None)


def _describe_step(step: Step) -> JsonValue:
    return {
        "name": step.name,
        "size": list(step.picture.size),
        "canvas": step.picture.canvas.id,
        "picture": step.picture.id,
        "marks": None if step.marks.is_empty else step.marks.id,
        "isBlank": step.blank_around is not None,
        "offer": None if step.offer is None else _describe_offer(step.offer),
    }


def _describe_offer(offer: Offer) -> JsonValue:
    # A seed goes as text, because JavaScript rounds numbers above 2^53.
    return {
        "before": offer.before.id,
        "box": list(offer.box),
        "fills": [{"picture": fill.picture.id, "model": fill.model, "seed": str(fill.seed)} for fill in offer.fills],
    }
