"""Measure how soon the page answers a click, and what it adds to the pipeline's own time, in headless Chromium.

For the latter, each round opens a rotated JPEG, fills a stroke with the starter and downloads the result; a script then
does the same work with the same hole and seeds. Medians of the rounds after the first are printed.
"""

import argparse
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import numpy as np
import torch
from scipy import ndimage

from nuwa_lip_diffusers import Selector
from nuwa_lip_diffusers.photos import read_photo
from nuwa_lip_diffusers.pipeline.loading import load_pipeline

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from app.driver import Tab, changed, chromium, free_port, pixels, running, write_phone_photo

SIZES = {"12": (3000, 4000), "0.3": (480, 640)}
STEPS = ("open", "fill", "download")
TARGET_SECONDS = 1.0
PROMPT = "a yellow flower"
CLICKS = [(0.48, 0.15), (0.6, 0.71), (0.25, 0.72), (0.48, 0.38), (0.35, 0.62), (0.9, 0.85)]  # shares of the photo
FIRST_CLICK_SECONDS, LATER_CLICK_SECONDS = 4.0, 0.3
# Resolves once the stage has loaded and drawn something new. Polling would compete for the cores.
WHEN_SHOWN = """stage => {
    window.shown = new Promise(resolve => {
        const observer = new MutationObserver(() => stage.ariaBusy === "false" && resolve(observer.disconnect()));
        observer.observe(stage, {attributeFilter: ["aria-busy"]});
    });
}"""


@contextmanager
def timed(seconds):
    start = time.perf_counter()
    yield
    seconds.append(time.perf_counter() - start)


@contextmanager
def timed_until_shown(tab, seconds):
    tab.settle()
    tab.stage.evaluate(WHEN_SHOWN)
    with timed(seconds):
        yield
        tab.page.evaluate("window.shown")


def open_photo(tab, path, seconds):
    with timed_until_shown(tab, seconds["open"]):
        tab.page.locator("#chooser").set_input_files(path)


def use_page(tab, path, size, seconds):
    """Returns the hole."""
    open_photo(tab, path, seconds)
    tab.paint(np.multiply(size, (0.4, 0.3)), np.multiply(size, (0.6, 0.35)))
    with timed_until_shown(tab, seconds["fill"]):
        tab.button("Insert").dispatch_event("click")
    with timed(seconds["download"]):
        with tab.page.expect_download() as download:
            tab.button("Download at full size").dispatch_event("click")
        result = download.value.path()
    return ndimage.binary_fill_holes(changed(pixels(path), pixels(result)))


def measure_clicks(tab, folder, rounds):
    """From the click to the drawn marks. The very first one also loads the model, and counts like the others."""
    seconds, size = defaultdict(list), SIZES["12"]
    tab.use("Select")
    for index in range(rounds):
        open_photo(tab, write_phone_photo(folder / "photo.jpg", size, seed=index), seconds)
        for number, shares in enumerate(CLICKS):
            place = tab.on_screen(np.multiply(size, shares))
            with timed_until_shown(tab, seconds["later" if number else "first"]):
                tab.page.mouse.click(*place)
    for kind in ("first", "later"):
        print(f" 12 MP {kind} click: median {median(seconds[kind]):.2f} s, slowest {max(seconds[kind]):.2f} s")
    return max(seconds["first"]) < FIRST_CLICK_SECONDS and max(seconds["later"]) < LATER_CLICK_SECONDS


def use_script(pipe, path, hole, fills, seconds):
    with timed(seconds["open"]):
        photo = read_photo(path)
    generators = [torch.Generator().manual_seed(seed) for seed in range(fills)]
    with timed(seconds["fill"]):
        output = pipe(photo, hole, PROMPT, num_images_per_prompt=fills, generator=generators, output_type="photo")
    with timed(seconds["download"]):
        output.images[0].save(path.with_name("result.png"))


def measure(tab, pipe, folder, megapixels, arguments):
    page, script = defaultdict(list), defaultdict(list)
    for index in range(1 + arguments.rounds):
        path = write_phone_photo(folder / "photo.jpg", SIZES[megapixels], seed=index)
        use_script(pipe, path, use_page(tab, path, SIZES[megapixels], page), arguments.fills, script)
    added = {step: median(a - b for a, b in zip(page[step][1:], script[step][1:], strict=True)) for step in STEPS}
    for step in STEPS:
        both = f"page {median(page[step][1:]):5.2f} s, script {median(script[step][1:]):5.2f} s"
        print(f"{megapixels:>3} MP {step:8} {both}, added {added[step]:+.2f} s")
    print(f"{megapixels:>3} MP in all, added {sum(added.values()):+.2f} s", flush=True)
    return sum(added.values()) < TARGET_SECONDS


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--fills", type=int, default=4, help="default: 4, as on the page")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--megapixels", nargs="*", choices=SIZES, default=list(SIZES), help="none: clicks only")
    arguments = parser.parse_args()
    Selector().download(text=False)
    pipe = load_pipeline()
    pipe.set_progress_bar_config(disable=True)
    command = ["-m", "nuwa_lip_diffusers.app", "--port", str(free_port())]
    with tempfile.TemporaryDirectory() as folder, running(command, folder) as url, chromium() as browser:
        tab = Tab(browser, url)
        tab.set(What_to_insert=PROMPT, Number_of_fills=arguments.fills, Seed=0)
        met = [measure_clicks(tab, Path(folder), arguments.rounds)]
        met += [measure(tab, pipe, Path(folder), size, arguments) for size in arguments.megapixels]
    print("Targets met." if all(met) else "A target was MISSED.")
    return 0 if all(met) else 1


if __name__ == "__main__":
    raise SystemExit(main())
