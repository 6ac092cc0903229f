"""Choose a model's defaults: vary its settings on the tuning half of some photos, with the same masks and seeds.

The first SETTING is the base, and each later one changes it. A name is an argument of the call, or `close_up`.
"""

import argparse
from typing import get_args

from nuwa_lip_diffusers import NuwaLipInpaintPipeline
from nuwa_lip_diffusers.evaluation import Method, Protocol, evaluate, pipeline_method
from nuwa_lip_diffusers.evaluation.cases import Mode
from nuwa_lip_diffusers.pipeline.loading import load_pipeline


def parse_setting(text: str) -> dict[str, float]:
    pairs = (pair.split("=") for pair in text.split(","))
    return {name: int(value) if value.isdigit() else float(value) for name, value in pairs}


def method_with(name: str, pipeline: NuwaLipInpaintPipeline, close_up: float | None = None, **options: float) -> Method:
    if close_up is not None:
        prompting = (pipeline.config.prompting or {}) | {"close_up": close_up}
        pipeline = NuwaLipInpaintPipeline.from_pipe(pipeline, prompting=prompting)
    return pipeline_method(name, pipeline, **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="+", metavar="SETTING", help="such as guidance_scale=4,close_up=0.25")
    parser.add_argument("--data", required=True)
    parser.add_argument("-o", "--output", required=True, metavar="REPORT")
    parser.add_argument("--mode", choices=get_args(Mode), default="insertion")
    parser.add_argument("--model", help="default: the starter")
    parser.add_argument("--limit", type=int, metavar="N")
    arguments = parser.parse_args()

    pipeline, base = load_pipeline(arguments.model), parse_setting(arguments.settings[0])
    methods = [method_with(text, pipeline, **base | parse_setting(text)) for text in arguments.settings]
    protocol = Protocol(half="tune", limit=arguments.limit, mode=arguments.mode)
    report = evaluate(arguments.data, methods, arguments.output, protocol, floor=False)
    print(report.to_markdown(), f"Difference from {methods[0].name}:", report.to_markdown(differences=True), sep="\n\n")


if __name__ == "__main__":
    main()
