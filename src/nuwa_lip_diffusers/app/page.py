"""The page's controls, and what each of them does."""

import functools
import html
import os
import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import gradio as gr
import torch

from ..photos import read_mask, read_photo
from .models import Model
from .options import FOR_EVERY_MODEL, FOR_PIPELINES
from .runs import Run
from .visit import INK, Fill, Visit, as_layer, data_url

HERE = Path(__file__).parent
UPLOAD_MEGABYTES = 200
MAX_FILLS = 8
PROGRESS_SECONDS = 0.5
IDLE_SECONDS = 24 * 3600
SIDES = ("Left", "Top", "Right", "Bottom")
FORMATS = {"Lossless": None, "JPEG": ".jpg", "WebP": ".webp", "TIFF": ".tif", "HEIC": ".heic", "AVIF": ".avif"}
EXAMPLES = {  # photo, mask and prompt
    "Remove the rocket": ("rocket.jpg", "rocket.png", "a blue evening sky"),
    "Put a flower in the cup": ("coffee.jpg", "coffee.png", "a yellow flower"),
}
INTRODUCTION = "## NÜWA-LIP\nPaint over part of a photo and say what should be there."
ABOUT_STARTER = " The starter is a small model, not the paper's, for non-commercial research use."
PROGRESS_BAR = '{{#if value}}<progress max="100" value="{{value.percent}}"></progress>{{/if}}'
READ_STROKES = "document.querySelector('#editor .host').shadowRoot.querySelector('canvas').toDataURL()"
PICK = "element.onclick = ({target}) => (target = target.closest('button')) && trigger('select', {...target.dataset})"
START_DOWNLOAD = "file => file && Object.assign(document.createElement('a'), {href: file.url, download: ''}).click()"

Updates = dict[Any, Any]


class Page:
    """`blocks` is the Gradio app. `root` must be Gradio's upload folder."""

    def __init__(self, models: Sequence[Model], root: Path) -> None:
        self.models, self.root = models, root
        self.worker = ThreadPoolExecutor(1)  # so that even a cancelled fill has left the model before the next starts
        self.latest_stop = threading.Event()
        self.blocks = gr.Blocks(title="NÜWA-LIP", analytics_enabled=False, delete_cache=(600, IDLE_SECONDS))
        with self.blocks:
            self.visit = gr.State(time_to_live=IDLE_SECONDS, delete_callback=lambda visit: visit and visit.close())
            has_starter = any(model.name == "starter" for model in models)
            gr.Markdown(INTRODUCTION + ABOUT_STARTER * has_starter)
            with gr.Row():
                with gr.Column():
                    self._add_editor()
                    self._add_options()
                with gr.Column():
                    self._add_results()
            self._connect()

    def close(self) -> None:
        self.latest_stop.set()
        self.worker.shutdown()
        self.blocks.close(verbose=False)

    def _add_editor(self) -> None:
        self.editor = gr.HTML(
            html_template='<div class="host"></div>',
            js_on_load=_source("editor.js"),
            elem_id="editor",
            markup=f"<style>{_source('editor.css')}</style>{_source('editor.html')}",
            ink=INK,
            megabytes=UPLOAD_MEGABYTES,
        )
        self.strokes = gr.Textbox(visible=False)
        self.prompt = gr.Textbox(label="Prompt", placeholder="a field of flowers", max_lines=1, max_length=2000)
        with gr.Row():
            self.fill_button = gr.Button("Fill", variant="primary", scale=2)
            self.cancel_button = gr.Button("Cancel", min_width=80)
        with gr.Row():
            self.example_buttons = [gr.Button(f"Example: {title}", size="sm") for title in EXAMPLES]

    def _add_options(self) -> None:
        with gr.Accordion("Extend the canvas", open=False):
            self.sides = gr.CheckboxGroup(SIDES, value=["Left", "Right"], label="Sides")
            self.percent = gr.Slider(5, 100, value=20, step=5, label="Percent of the photo")
            self.extend_button = gr.Button("Extend")
        with gr.Accordion("Sampling options", open=False):
            self.count = gr.Slider(1, MAX_FILLS, value=4, step=1, label="Number of fills")
            self.options = {"prompt": self.prompt, "negative_prompt": gr.Textbox(label="Avoid", max_length=2000)}
            taken = {name: box for name, box in FOR_PIPELINES.items() if any(m.takes(name) for m in self.models)}
            for row in (FOR_EVERY_MODEL, taken):
                with gr.Row():
                    for name, box in row.items():
                        self.options[name] = gr.Textbox(label=box.label, placeholder=box.when_empty, min_width=120)

    def _add_results(self) -> None:
        # Without Gradio's buttons, which would download the preview.
        self.slider = gr.ImageSlider(
            label="Before and after", height=440, max_height=438, interactive=False, buttons=[], elem_id="slider"
        )
        self.progress = gr.HTML(
            html_template=PROGRESS_BAR, css_template="progress { width: 100%; accent-color: var(--color-accent) }"
        )
        self.gallery = gr.HTML(
            html_template=_source("fills.html"),
            css_template=_source("fills.css"),
            js_on_load=PICK,
            apply_default_css=False,
        )
        with gr.Row():
            self.keep_button = gr.Button("Keep and go on", interactive=False)
            self.reuse_button = gr.Button("Reuse seed", interactive=False)
            self.undo_button = gr.Button("Undo edit", interactive=False)
        with gr.Row(equal_height=True):
            self.format = gr.Dropdown(list(FORMATS), value="Lossless", label="Format", container=False)
            self.download_button = gr.Button("Download at full size", interactive=False, variant="primary", scale=2)
        self.file = gr.File(visible=False)

    def _connect(self) -> None:
        outputs = [self.keep_button, self.reuse_button, self.undo_button, self.download_button]
        outputs += [self.visit, self.editor, self.prompt, self.options["seed"], self.slider, self.gallery, self.file]
        outputs += [self.progress]

        def on(triggers: Any, handler: Callable, *inputs: Any, **options: Any) -> Any:
            if inputs[:1] == (self.strokes,):
                options["js"] = f"(visit, _, ...rest) => [visit, {READ_STROKES}, ...rest.slice(0, {len(inputs) - 1})]"
            defaults = {"outputs": outputs, "show_progress": "hidden", "concurrency_limit": 2}
            call = handler if handler == self.fill else self._with_visit(handler)
            return gr.on(triggers, call, [self.visit, *inputs], **defaults | options)

        filling = on(
            [self.fill_button.click, self.prompt.submit],
            self.fill,
            *(self.strokes, self.count, *self.options.values()),
            concurrency_limit=1,
            show_progress="minimal",
            show_progress_on=self.slider,
        )
        instead = functools.partial(on, cancels=filling)
        instead(self.cancel_button.click, self.cancel)
        instead(self.editor.upload, self.open, show_progress="minimal", show_progress_on=self.editor)
        instead(self.extend_button.click, self.extend, self.strokes, self.sides, self.percent)
        instead(self.keep_button.click, self.keep)
        instead(self.undo_button.click, self.undo)
        for button, example in zip(self.example_buttons, EXAMPLES.values(), strict=True):
            instead(button.click, self.open_example, gr.State(example))
        on(self.gallery.select, self.choose, trigger_mode="always_last")
        on(self.editor.stop, self.complain)
        on(self.reuse_button.click, self.reuse_seed)
        busy = {"show_progress": "minimal", "show_progress_on": self.slider}
        saving = on(self.download_button.click, self.download, self.format, **busy)
        saving.success(None, self.file, js=START_DOWNLOAD)

    def _with_visit(self, handler: Callable[..., Updates]) -> Callable[..., Updates]:
        """Give `handler` the tab's visit. Storing that again keeps it from expiring."""

        @functools.wraps(handler)
        def wrapper(visit: Visit | None, *values: Any) -> Updates:
            visit = visit or Visit(self.root)
            updates: Updates = {self.file: None}
            with _explained(visit):
                updates |= handler(visit, *values)
            return updates | ({self.visit: visit} if visit.versions else {})

        return wrapper

    def open(self, visit: Visit, event: gr.EventData) -> Updates:
        if event.path not in self.blocks.upload_file_set:
            raise ValueError("the upload was lost; open the photo again")
        upload = Path(event.path)
        try:
            photo = read_photo(upload)
        except ValueError as error:
            raise ValueError(str(error).replace(event.path, f"“{event.name}”")) from error
        finally:
            upload.unlink(missing_ok=True)
        visit.open(event.name, photo)
        return self._show_version(visit)

    def open_example(self, visit: Visit, example: tuple[str, str, str]) -> Updates:
        name, mask, prompt = example
        photo = read_photo(HERE / "examples" / name)
        visit.open(name, photo, read_mask(HERE / "examples" / mask, photo))
        return self._show_version(visit) | {self.prompt: prompt}

    def fill(self, visit: Visit | None, strokes: str, count: int, *typed: str | None) -> Iterator[Updates]:
        """It yields its progress: gr.Progress would keep the browser drawing, on the cores that the model needs."""
        visit, updates = visit or Visit(self.root), {}
        with _explained(visit):
            run = Run(visit, strokes, int(count), dict(zip(self.options, typed, strict=True)))
            work, self.latest_stop = self.worker.submit(run.work, self.models), run.stop
            try:
                while not work.done():
                    yield {self.progress: {"percent": round(100 * run.finished)}}
                    wait([work], PROGRESS_SECONDS)
                if not run.stop.is_set():
                    visit.offer(work.result())
                    updates = self._show_fills(visit) | {self.visit: visit}
            finally:
                run.stop.set()  # Gradio closes this generator when the visitor leaves.
            for name, warning in run.warnings:
                gr.Warning(html.escape(warning), title=name)
        yield updates | {self.progress: None}

    def cancel(self, visit: Visit) -> Updates:
        visit.stop.set()
        return {self.progress: None}

    def choose(self, visit: Visit, event: gr.EventData) -> Updates:
        with suppress(IndexError):  # a click on fills that have just been replaced
            visit.chosen = visit.fills[int(event.model)][int(event.fill)]
        return self._show_fills(visit)

    def reuse_seed(self, visit: Visit) -> Updates:
        if visit.chosen is None:
            return {}
        gr.Info("Fills now start from this seed. Empty the seed under Sampling options to get new ones.")
        return {self.options["seed"]: str(visit.chosen.seed)}

    def extend(self, visit: Visit, strokes: str, sides: list[str], percent: float) -> Updates:
        visit.extend(strokes, *(percent / 100 * (side in sides) for side in SIDES))
        return self._show_version(visit)

    def keep(self, visit: Visit) -> Updates:
        visit.keep()
        return self._show_version(visit)

    def undo(self, visit: Visit) -> Updates:
        visit.undo()
        return self._show_version(visit)

    def download(self, visit: Visit, kind: str) -> Updates:
        return {self.file: str(visit.save(FORMATS[kind]))}

    def complain(self, visit: Visit, event: gr.EventData) -> Updates:
        raise ValueError(event.message)

    def _show_version(self, visit: Visit) -> Updates:
        version = visit.current
        (width, height), file = version.picture.photo.size, version.picture.file
        shown = {
            "id": secrets.token_hex(4),  # the editor starts afresh only when its value changes
            "preview": data_url(file.read_bytes(), file.suffix[1:]),
            "size": version.picture.preview.size,
            "strokes": version.strokes,
            "added": as_layer(version.added),
            "note": f"{version.name}, {width} x {height} pixels",
        }
        return self._show_fills(visit) | {
            self.editor: shown,
            self.progress: None,
            self.undo_button: gr.update(interactive=len(visit.versions) > 1),
            self.download_button: gr.update(interactive=True),
        }

    def _show_fills(self, visit: Visit) -> Updates:
        chosen = visit.chosen

        def describe(fill: Fill) -> dict[str, Any]:
            url = f"gradio_api/file={quote(str(fill.picture.file))}"
            return {"url": url, "seed": str(fill.seed), "chosen": "true" if fill is chosen else "false"}

        return {
            self.gallery: [
                {"name": model.name, "fills": list(map(describe, fills))}
                for model, fills in zip(self.models, visit.fills, strict=False)
            ],
            self.slider: chosen and (visit.current.picture.file, chosen.picture.file),
            self.keep_button: gr.update(interactive=bool(chosen)),
            self.reuse_button: gr.update(interactive=bool(chosen)),
        }


@contextmanager
def _explained(visit: Visit) -> Iterator[None]:
    """Show what goes wrong as plain text. Not with gr.Error, which would also cover the pictures."""
    try:
        yield
    except (ValueError, OSError, FloatingPointError, MemoryError, torch.OutOfMemoryError) as error:
        message = str(error).replace(f"{visit.folder}{os.sep}", "").rstrip(".") or "the server ran out of memory"
        gr.Warning(html.escape(f"{message[:1].upper()}{message[1:]}."), title="That did not work")


def _source(name: str) -> str:
    return (HERE / name).read_text(encoding="utf-8")
