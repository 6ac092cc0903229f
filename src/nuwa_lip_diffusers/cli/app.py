"""Open a page on which to select or paint the hole, compare fills and download the result."""

import argparse

from .numbers import number
from .placement import add_placement_arguments
from .selecting import add_selector_arguments, load_selector


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--model",
        action="append",
        help='a pipeline\'s folder, a Hub repo id or "starter" (the default); give it again to compare models',
    )
    add_placement_arguments(parser)
    add_selector_arguments(parser)
    add("--port", type=number(int, 1, 2**16 - 1), metavar="N", help="default: the first free one from 7860")
    add("--host", help="the address to listen on (default: 127.0.0.1, this machine only); the page has no login")


def run(arguments: argparse.Namespace) -> int:
    from ..app.models import Model
    from ..app.server import serve
    from ..pipeline.loading import load_pipeline

    names = arguments.model or ["starter"]
    models = [Model(name, load_pipeline(name, arguments.device, arguments.dtype)) for name in names]
    serve(models, load_selector(arguments), arguments.host, arguments.port)
    return 0
