"""The real command and a real Chromium, driven as a visitor would. benchmarks/page.py uses them too."""

import base64
import io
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
from PIL import Image, ImageCms
from playwright.sync_api import expect, sync_playwright

import nuwa_lip_diffusers

APP = Path(nuwa_lip_diffusers.__file__).with_name("app")
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
PATIENCE_SECONDS = 20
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


class Tab:
    def __init__(self, browser, url, width=1280, height=1000):
        self.page = browser.new_page(viewport={"width": width, "height": height})
        self.requests, self.script_errors = [], []
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.on("pageerror", lambda error: self.script_errors.append(error))
        self.page.goto(url)
        self.canvas, self.note = self.page.locator("#editor canvas"), self.page.locator("#editor .note")
        self.fills, self.toasts = self.page.locator(".fills img"), self.page.locator(".toast-body")
        self.button("Open photo").wait_for()

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=isinstance(name, str))

    def click(self, name):
        self.button(name).click()

    def unfold(self, title):
        self.click(re.compile(title))

    def set(self, label, value):
        box = self.page.get_by_label(label).first

        def holds_value():  # Gradio resets a slider that is set within a moment of being unfolded.
            box.fill(str(value))
            self.page.wait_for_timeout(150)
            return box.input_value() == str(value)

        self.wait_until(holds_value)

    def upload(self, path):
        with self.page.expect_file_chooser() as chooser:
            self.click("Open photo")
        chooser.value.set_files(path)

    def open(self, path):
        self.upload(path)
        expect(self.note).to_contain_text(f"{path.stem},")

    def paint(self, *points):
        """Drag through points given as shares of the photo's width and height."""
        self.canvas.scroll_into_view_if_needed()
        box = self.canvas.bounding_box()
        self.drag(*((box["x"] + x * box["width"], box["y"] + y * box["height"]) for x, y in points))

    def drag(self, first, *rest):
        self.page.mouse.move(*first)
        self.page.mouse.down()
        for point in rest:
            self.page.mouse.move(*point, steps=3)
        self.page.mouse.up()

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert time.monotonic() < deadline
            self.page.wait_for_timeout(100)

    def painted(self):
        """bool, at the preview's size."""
        url = self.canvas.evaluate("canvas => canvas.toDataURL()")
        return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))[..., 3] >= 128

    def fill(self):
        before = self.fills.first.get_attribute("src") if self.fills.count() else ""
        self.click("Fill")
        expect(self.fills.first).not_to_have_attribute("src", before)

    def download(self, folder):
        with self.page.expect_download() as download:
            self.click("Download at full size")
        path = folder / download.value.suggested_filename
        download.value.save_as(path)
        return path
