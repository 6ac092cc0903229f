"""Compare inpainting pipelines, such as ours and Stable Diffusion's, on the same photos, masks and prompts."""

import argparse

from .evaluate import add_report_arguments, write_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        action="append",
        required=True,
        help="starter, or a folder or Hub repo id that AutoPipelineForInpainting loads; once for each model",
    )
    add_report_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from ..evaluation import model_methods

    return write_report(arguments, model_methods(arguments.model, arguments.device, arguments.dtype))
