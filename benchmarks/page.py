"""Measure what the page adds to the pipeline's own time, with the starter and headless Chromium.

Each round opens a rotated JPEG, fills a stroke and downloads the result; a script then does the same work with the same
hole and seeds. Medians of the rounds after the first are printed.
"""

import argparse
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import torch

from nuwa_lip_diffusers.photos import read_photo
from nuwa_lip_diffusers.pipeline.loading import load_pipeline

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from app.driver import Tab, chromium, free_port, running, write_phone_photo

SIZES = {"12": (3000, 4000), "0.3": (480, 640)}
STEPS = ("open", "fill", "download")
TARGET_SECONDS = 1.0
PROMPT = "a yellow flower"
# Resolves once the pictures that match the selector are new and decoded. Polling would compete for the cores.
WHEN_SHOWN = """(element, selector) => {
    const root = element.shadowRoot ?? element, images = () => [...root.querySelectorAll(selector)];
    const old = images()[0]?.src;
    window.shown = new Promise(resolve => {
        const observer = new MutationObserver(() => {
            if (!images().length || images()[0].src === old) return;
            observer.disconnect();
            Promise.all(images().map(image => image.decode())).then(() => resolve());
        });
        observer.observe(root, {subtree: true, childList: true, attributes: true});
    });
}"""


@contextmanager
def timed(seconds):
    start = time.perf_counter()
    yield
    seconds.append(time.perf_counter() - start)


def use_page(tab, path, seconds):
    tab.page.locator("#editor .host").evaluate(WHEN_SHOWN, ".photo")
    with timed(seconds["open"]):
        tab.page.locator("#editor [type=file]").set_input_files(path)
        tab.page.evaluate("window.shown")
    tab.paint((0.4, 0.3), (0.6, 0.35))
    tab.page.locator("body").evaluate(WHEN_SHOWN, ".fills img, #slider img")
    with timed(seconds["fill"]):
        tab.button("Fill").dispatch_event("click")
        tab.page.evaluate("window.shown")
    with timed(seconds["download"]):
        with tab.page.expect_download() as download:
            tab.button("Download at full size").dispatch_event("click")
        download.value.path()
    return tab.painted()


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
        use_script(pipe, path, use_page(tab, path, page), arguments.fills, script)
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
    parser.add_argument("--megapixels", nargs="+", choices=SIZES, default=list(SIZES))
    arguments = parser.parse_args()
    pipe = load_pipeline()
    pipe.set_progress_bar_config(disable=True)
    command = ["-m", "nuwa_lip_diffusers.app", "--port", str(free_port())]
    with tempfile.TemporaryDirectory() as folder, running(command, folder) as url, chromium() as browser:
        tab = Tab(browser, url)
        tab.unfold("Sampling options")
        for label, value in {"Prompt": PROMPT, "Number of fills": arguments.fills, "Seed": 0}.items():
            tab.set(label, value)
        met = [measure(tab, pipe, Path(folder), size, arguments) for size in arguments.megapixels]
    print("Target met." if all(met) else "Target MISSED.")
    return 0 if all(met) else 1


if __name__ == "__main__":
    raise SystemExit(main())
