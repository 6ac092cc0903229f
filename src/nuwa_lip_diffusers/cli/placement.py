"""The options that say where a model runs, and in which precision."""

import argparse


def add_placement_arguments(parser: argparse.ArgumentParser) -> None:
    """`device` and `dtype`, as `pipeline.loading.load_pipeline` takes them."""
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: the best one)")
    parser.add_argument(
        "--dtype",
        choices=["float32", "float16", "bfloat16"],
        help="the models' precision (default: float16 on NVIDIA GPUs from Ampere on, otherwise float32)",
    )
