"""What is on the page, and where."""

from collections.abc import Sequence
from pathlib import Path

import gradio as gr

from .models import Model
from .options import FOR_EVERY_MODEL, FOR_PIPELINES
from .session import INK

HERE = Path(__file__).parent
UPLOAD_MEGABYTES = 200
MAX_FILLS = 8
SIDES = ("Left", "Top", "Right", "Bottom")
FORMATS = {"Lossless": None, "JPEG": ".jpg", "WebP": ".webp", "TIFF": ".tif", "HEIC": ".heic", "AVIF": ".avif"}
EXAMPLES = {  # photo, mask and prompt
    "Remove the rocket": ("rocket.jpg", "rocket.png", "a blue evening sky"),
    "Put a flower in the cup": ("coffee.jpg", "coffee.png", "a yellow flower"),
}
INTRODUCTION = "## NÜWA-LIP\nPaint over part of a photo and say what should be there."
ABOUT_STARTER = " The starter is a small model, not the paper's, for non-commercial research use."
PROGRESS_BAR = '{{#if value}}<label>Filling <progress max="100" value="{{value.percent}}"></progress></label>{{/if}}'
PICK = "element.onclick = ({target}) => (target = target.closest('button')) && trigger('select', {...target.dataset})"


class Controls:
    """Make it inside a `gr.Blocks`."""

    def __init__(self, models: Sequence[Model]) -> None:
        has_starter = any(model.name == "starter" for model in models)
        gr.Markdown(INTRODUCTION + ABOUT_STARTER * has_starter)
        with gr.Row():
            with gr.Column():
                self._add_editor()
                self._add_options(models)
            with gr.Column():
                self._add_results()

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

    def _add_options(self, models: Sequence[Model]) -> None:
        with gr.Accordion("Extend the canvas", open=False):
            self.sides = gr.CheckboxGroup(SIDES, value=["Left", "Right"], label="Sides")
            self.percent = gr.Slider(5, 100, value=20, step=5, label="Percent of the photo")
            self.extend_button = gr.Button("Extend")
        with gr.Accordion("Sampling options", open=False):
            self.count = gr.Slider(1, MAX_FILLS, value=4, step=1, label="Number of fills")
            self.options = {"prompt": self.prompt, "negative_prompt": gr.Textbox(label="Avoid", max_length=2000)}
            taken = {name: box for name, box in FOR_PIPELINES.items() if any(m.takes(name) for m in models)}
            for row in (FOR_EVERY_MODEL, taken):
                with gr.Row():
                    for name, box in row.items():
                        self.options[name] = gr.Textbox(label=box.label, placeholder=box.when_empty, min_width=120)

    def _add_results(self) -> None:
        # Without Gradio's buttons, which would download the preview.
        self.slider = gr.ImageSlider(
            label="Before and after", height=440, max_height=438, interactive=False, buttons=[], elem_id="slider"
        )
        self.progress = gr.HTML(html_template=PROGRESS_BAR, css_template=_source("progress.css"))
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


def _source(name: str) -> str:
    return (HERE / name).read_text(encoding="utf-8")
