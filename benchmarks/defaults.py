"""Choose a model's defaults: vary its settings on the tuning half of some photos, with the same masks and seeds.

The first SETTING is the base, and each later one changes it. `margin` is the window's margin as a share of the hole's
longer side; where it is varied, holes are small boxes, so that the photo has room for every margin.
"""

import argparse
from dataclasses import replace
from typing import Any

import numpy as np

from nuwa_lip_diffusers.evaluation import Method, Protocol, evaluate, pipeline_method
from nuwa_lip_diffusers.evaluation.methods import call_pipeline
from nuwa_lip_diffusers.pipeline.loading import load_pipeline

SMALL_BOXES = Protocol(area=0.08, shapes=("box",))


def parse_setting(text: str) -> dict[str, float]:
    pairs = (pair.split("=") for pair in text.split(","))
    return {name: int(value) if value.isdigit() else float(value) for name, value in pairs}


def method_with(name: str, pipeline: Any, margin: float | None = None, **options: float) -> Method:
    method = pipeline_method(name, pipeline, **options)
    if margin is None:
        return method

    def fill(photo: np.ndarray, hole: np.ndarray, prompt: str, seed: int) -> np.ndarray:
        pixels = round(margin * max(hole.any(0).sum(), hole.any(1).sum()))
        return call_pipeline(pipeline, photo, hole, prompt, seed, padding_mask_crop=pixels, **options)

    return replace(method, fill=fill, settings={**method.settings, "margin": margin})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="+", metavar="SETTING", help="such as guidance_scale=4,top_k=32")
    parser.add_argument("--data", required=True)
    parser.add_argument("-o", "--output", required=True, metavar="REPORT")
    parser.add_argument("--model", help="default: the starter")
    parser.add_argument("--limit", type=int, metavar="N")
    arguments = parser.parse_args()

    pipeline, base = load_pipeline(arguments.model), parse_setting(arguments.settings[0])
    methods = [method_with(text, pipeline, **base | parse_setting(text)) for text in arguments.settings]
    protocol = SMALL_BOXES if any("margin" in method.settings for method in methods) else Protocol()
    protocol = replace(protocol, half="tune", limit=arguments.limit)
    report = evaluate(arguments.data, methods, arguments.output, protocol, floor=False)
    print(report.to_markdown(), f"Difference from {methods[0].name}:", report.to_markdown(differences=True), sep="\n\n")


if __name__ == "__main__":
    main()
