"""Open a page on which to paint the hole, compare fills and download the result."""

import argparse

from .numbers import number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--model",
        action="append",
        help='a pipeline\'s folder, a Hub repo id or "starter" (the default); give it again to compare models',
    )
    add("--device", help="such as cpu or cuda:1 (default: the best one)")
    add("--port", type=number(int, 1, 2**16 - 1), metavar="N", help="default: the first free one from 7860")
    add("--host", help="the address to listen on (default: 127.0.0.1, this machine only); the page has no login")


def run(arguments: argparse.Namespace) -> int:
    from ..app.server import serve

    serve(arguments.model or ["starter"], arguments.device, arguments.host, arguments.port)
    return 0
