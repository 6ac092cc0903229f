"""The real command and a real Chromium, driven as a visitor would. benchmarks/page.py uses them too."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps
from playwright.sync_api import expect, sync_playwright

import nuwa_lip_diffusers

APP = Path(nuwa_lip_diffusers.__file__).with_name("app")
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
PATIENCE_SECONDS = 120
IS_SETTLED = """() => JSON.parse(sessionStorage.outbox ?? '[]').length === 0 && stage.ariaBusy === 'false'"""
READ_COLOUR = """(canvas, [x, y]) => {
    const {left, top} = canvas.getBoundingClientRect();
    return [...canvas.getContext("2d").getImageData(x - left, y - top, 1, 1).data];
}"""
expect.set_options(timeout=1000 * PATIENCE_SECONDS)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def running(command, temporary_folder, **environment):
    """Yield the page's address. The server keeps its files in `temporary_folder`."""
    environment = os.environ | {"TMPDIR": str(temporary_folder)} | environment
    with subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            yield re.search(r"http://\S+", server.stdout.readline())[0]
        finally:
            server.terminate()
            server.communicate()


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])


def write_phone_photo(path, size, seed=0):
    """A JPEG that is `size` when upright, stored on its side as a phone does, with grain and a colour profile."""
    upright = np.asarray(Image.open(APP / "examples/coffee.jpg").resize(size, Image.Resampling.BICUBIC))
    grain = np.random.default_rng(seed).integers(-4, 5, (*upright.shape[:2], 1), np.int16)
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x0110: "A phone"})  # orientation and model
    stored = Image.fromarray((upright + grain).clip(0, 255).astype(np.uint8)).transpose(Image.Transpose.ROTATE_90)
    stored.save(path, quality=92, exif=exif, icc_profile=PROFILE)
    return path


def pixels(path):
    return np.asarray(ImageOps.exif_transpose(Image.open(path)))


def changed(before, after):
    return (np.atleast_3d(before) != np.atleast_3d(after)).any(axis=2)


class Tab:
    """Places on the photo are its pixels, (x, y), and are right only while all of it is fitted to the stage."""

    def __init__(self, browser, url, width=1280, height=800, **options):
        self.context = browser.new_context(viewport={"width": width, "height": height}, **options)
        self.context.set_default_timeout(1000 * PATIENCE_SECONDS)
        self.page, self.url = self.context.new_page(), url
        self.requests, self.script_errors = [], []
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.on("pageerror", lambda error: self.script_errors.append(error))
        self.stage, self.note, self.notice = (self.page.locator(name) for name in ("#stage", "#note", "#notice span"))
        self.activity, self.fills = self.page.locator("#activity"), self.page.locator("#fills button")
        self.page.goto(url)
        expect(self.page.locator("#hint")).not_to_be_empty()

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def click(self, name):
        self.button(name).click()

    def use(self, tool):
        self.page.get_by_role("radio", name=tool, exact=True).check()

    def set(self, **values):
        """Fields by their labels, with spaces as underscores."""
        self.page.locator("details").evaluate_all("all => all.forEach(details => details.open = true)")
        for label, value in values.items():
            field = self.page.get_by_label(re.compile(f"^\\s*{label.replace('_', '.')}"))
            is_list = field.evaluate("field => field.matches('select')")
            field.select_option(label=str(value)) if is_list else field.fill(str(value))

    def upload(self, path):
        with self.page.expect_file_chooser() as chooser:
            self.click("Open photo")
        chooser.value.set_files(path)

    def open(self, path):
        self.upload(path)
        expect(self.note).to_contain_text(f"{path.stem},")
        self.settle()

    def settle(self):
        """Wait until every command is answered and the stage shows the outcome."""
        self.wait_until(lambda: self.page.evaluate(IS_SETTLED))

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert time.monotonic() < deadline
            self.page.wait_for_timeout(30)

    def on_screen(self, pixel):
        size = np.array(re.search(r"(\d+) x (\d+) pixels", self.note.text_content()).groups(), int)
        box = self.stage.bounding_box()
        corner, room = np.array([box["x"], box["y"]]), np.array([box["width"], box["height"]])
        return (corner + room / 2 + (np.add(pixel, 0.5) - size / 2) * (room / size).min()).tolist()

    def point(self, pixel, **options):
        self.page.mouse.click(*self.on_screen(pixel), **options)

    def drag(self, first, *rest):
        """Through places in the window."""
        self.page.mouse.move(*first)
        self.page.mouse.down()
        for point in rest:
            self.page.mouse.move(*point, steps=3)
        self.page.mouse.up()

    def paint(self, *pixels, tool="Brush"):
        self.use(tool)
        self.drag(*map(self.on_screen, pixels))

    def colour_at(self, place, layer="photo"):
        """RGBA, as drawn at a place in the window."""
        return tuple(self.page.locator(f"#{layer}").evaluate(READ_COLOUR, place))

    def shows_marked(self, *pixels):
        self.settle()
        return [self.colour_at(self.on_screen(pixel), "marks")[3] > 127 for pixel in pixels]

    def fill(self, prompt=None):
        if prompt:
            self.set(What_to_insert=prompt)
        self.page.locator("#insert" if prompt else "#remove").click()
        expect(self.activity).to_be_hidden()
        self.settle()

    def download(self, folder):
        with self.page.expect_download() as download:
            self.click("Download at full size")
        path = folder / download.value.suggested_filename
        download.value.save_as(path)
        return path
