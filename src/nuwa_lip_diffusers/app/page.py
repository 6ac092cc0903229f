"""What each of the page's controls does."""

import functools
import html
import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any
from urllib.parse import quote

import gradio as gr
import torch

from ..photos import read_mask, read_photo
from .controls import EXAMPLES, FORMATS, HERE, SIDES, Controls
from .models import Model
from .runs import FillRequest
from .session import Fill, Session, as_layer, data_url

PROGRESS_SECONDS = 1
IDLE_SECONDS = 24 * 3600
READ_STROKES = "document.querySelector('#editor .host').shadowRoot.querySelector('canvas').toDataURL()"
START_DOWNLOAD = "file => file && Object.assign(document.createElement('a'), {href: file.url, download: ''}).click()"

Updates = dict[Any, Any]


class Page:
    """`blocks` is the Gradio app. `root` must be Gradio's upload folder."""

    def __init__(self, models: Sequence[Model], root: Path) -> None:
        self.models, self.root = models, root
        self.waiting: SimpleQueue[FillRequest] = SimpleQueue()
        self.blocks = gr.Blocks(title="NÜWA-LIP", analytics_enabled=False, delete_cache=(600, IDLE_SECONDS))
        with self.blocks:
            self.session = gr.State(
                time_to_live=IDLE_SECONDS, delete_callback=lambda session: session and session.close()
            )
            self.ui = Controls(models)
            self._connect()

    def work_forever(self) -> None:
        """Call it from the thread that loaded the models: in any other, PyTorch on the CPU is slower."""
        while True:
            with suppress(Empty):
                run = self.waiting.get(timeout=1)  # Windows cannot interrupt an endless wait
                try:
                    run.fills.set_result(run.work(self.models))
                except Exception as error:
                    run.fills.set_exception(error)

    def _connect(self) -> None:
        ui = self.ui
        results = [self.session, ui.slider, ui.progress, ui.gallery, ui.keep_button, ui.reuse_button]
        outputs = [*results, ui.editor, ui.prompt, ui.options["seed"], ui.undo_button, ui.download_button, ui.file]

        def on(triggers: Any, handler: Callable, *inputs: Any, **options: Any) -> Any:
            if inputs[:1] == (ui.strokes,):
                options["js"] = f"(visit, _, ...rest) => [visit, {READ_STROKES}, ...rest.slice(0, {len(inputs) - 1})]"
            defaults = {"outputs": outputs, "show_progress": "hidden", "concurrency_limit": 2}
            call = handler if handler == self.fill else self._with_session(handler)
            return gr.on(triggers, call, [self.session, *inputs], **defaults | options)

        filling = on(
            [ui.fill_button.click, ui.prompt.submit],
            self.fill,
            *(ui.strokes, ui.count, *ui.options.values()),
            outputs=results,
            concurrency_limit=1,
            show_progress="minimal",
            show_progress_on=ui.slider,
        )
        instead = functools.partial(on, cancels=filling)
        instead(ui.cancel_button.click, self.cancel)
        instead(ui.editor.upload, self.open, show_progress="minimal", show_progress_on=ui.editor)
        instead(ui.extend_button.click, self.extend, ui.strokes, ui.sides, ui.percent)
        instead(ui.keep_button.click, self.keep)
        instead(ui.undo_button.click, self.undo)
        for button, example in zip(ui.example_buttons, EXAMPLES.values(), strict=True):
            instead(button.click, self.open_example, gr.State(example))
        on(ui.gallery.select, self.choose, trigger_mode="always_last")
        on(ui.editor.stop, self.complain)
        on(ui.reuse_button.click, self.reuse_seed)
        busy = {"show_progress": "minimal", "show_progress_on": ui.slider}
        saving = on(ui.download_button.click, self.download, ui.format, **busy)
        saving.success(None, ui.file, js=START_DOWNLOAD)

    def _with_session(self, handler: Callable[..., Updates]) -> Callable[..., Updates]:
        """Give `handler` the tab's visit. Storing that again keeps it from expiring."""

        @functools.wraps(handler)
        def wrapper(session: Session | None, *values: Any) -> Updates:
            session = session or Session(self.root)
            updates: Updates = {self.ui.file: None}
            with _explained(session):
                updates |= handler(session, *values)
            return updates | ({self.session: session} if session.versions else {})

        return wrapper

    def open(self, session: Session, event: gr.EventData) -> Updates:
        if event.path not in self.blocks.upload_file_set:
            raise ValueError("the upload was lost; open the photo again")
        upload = Path(event.path)
        try:
            photo = read_photo(upload)
        except ValueError as error:
            raise ValueError(str(error).replace(event.path, f"“{event.name}”")) from error
        finally:
            upload.unlink(missing_ok=True)
        session.open(event.name, photo)
        return self._show_version(session)

    def open_example(self, session: Session, example: tuple[str, str, str]) -> Updates:
        name, mask, prompt = example
        photo = read_photo(HERE / "examples" / name)
        session.open(name, photo, read_mask(HERE / "examples" / mask, photo))
        return self._show_version(session) | {self.ui.prompt: prompt}

    def fill(self, session: Session | None, strokes: str, count: int, *typed: str | None) -> Iterator[Updates]:
        """It yields its progress: gr.Progress would keep the browser drawing, on the cores that the model needs."""
        session, updates = session or Session(self.root), {}
        with _explained(session):
            run = FillRequest(session, strokes, int(count), dict(zip(self.ui.options, typed, strict=True)))
            self.waiting.put(run)
            try:
                while not run.fills.done():
                    yield {self.ui.progress: {"percent": round(100 * run.finished)}}
                    wait([run.fills], PROGRESS_SECONDS)
                if not run.stop.is_set():
                    session.offer(run.fills.result())
                    updates = self._show_fills(session) | {self.session: session}
            finally:
                run.stop.set()  # Gradio closes this generator when the visitor leaves.
            for name, warning in run.warnings:
                gr.Warning(html.escape(warning), title=name)
        yield updates | {self.ui.progress: None}

    def cancel(self, session: Session) -> Updates:
        session.stop.set()
        return {self.ui.progress: None}

    def choose(self, session: Session, event: gr.EventData) -> Updates:
        with suppress(IndexError):  # a click on fills that have just been replaced
            session.chosen = session.fills[int(event.model)][int(event.fill)]
        return self._show_fills(session)

    def reuse_seed(self, session: Session) -> Updates:
        if session.chosen is None:
            return {}
        gr.Info("Fills now start from this seed. Empty the seed under Sampling options to get new ones.")
        return {self.ui.options["seed"]: str(session.chosen.seed)}

    def extend(self, session: Session, strokes: str, sides: list[str], percent: float) -> Updates:
        session.extend(strokes, *(percent / 100 * (side in sides) for side in SIDES))
        return self._show_version(session)

    def keep(self, session: Session) -> Updates:
        session.keep()
        return self._show_version(session)

    def undo(self, session: Session) -> Updates:
        session.undo()
        return self._show_version(session)

    def download(self, session: Session, kind: str) -> Updates:
        return {self.ui.file: str(session.save(FORMATS[kind]))}

    def complain(self, session: Session, event: gr.EventData) -> Updates:
        raise ValueError(event.message)

    def _show_version(self, session: Session) -> Updates:
        version = session.current
        (width, height), file = version.picture.photo.size, version.picture.file
        shown = {
            "id": secrets.token_hex(4),  # the editor starts afresh only when its value changes
            "preview": data_url(file.read_bytes(), file.suffix[1:]),
            "size": version.picture.preview.size,
            "strokes": version.strokes,
            "added": as_layer(version.added),
            "note": f"{version.name}, {width} x {height} pixels",
        }
        return self._show_fills(session) | {
            self.ui.editor: shown,
            self.ui.progress: None,
            self.ui.undo_button: gr.update(interactive=len(session.versions) > 1),
            self.ui.download_button: gr.update(interactive=True),
        }

    def _show_fills(self, session: Session) -> Updates:
        chosen = session.chosen

        def describe(fill: Fill) -> dict[str, Any]:
            url = f"gradio_api/file={quote(str(fill.picture.file))}"
            return {"url": url, "seed": str(fill.seed), "chosen": "true" if fill is chosen else "false"}

        return {
            self.ui.gallery: [
                {"name": model.name, "fills": list(map(describe, fills))}
                for model, fills in zip(self.models, session.fills, strict=False)
            ],
            self.ui.slider: chosen and (session.current.picture.file, chosen.picture.file),
            self.ui.keep_button: gr.update(interactive=bool(chosen)),
            self.ui.reuse_button: gr.update(interactive=bool(chosen)),
        }


@contextmanager
def _explained(session: Session) -> Iterator[None]:
    """Show what goes wrong as plain text. Not with gr.Error, which would also cover the pictures."""
    try:
        yield
    except (ValueError, OSError, FloatingPointError, MemoryError, torch.OutOfMemoryError) as error:
        message = str(error).replace(f"{session.folder}{os.sep}", "").rstrip(".") or "the server ran out of memory"
        gr.Warning(html.escape(f"{message[:1].upper()}{message[1:]}."), title="That did not work")
