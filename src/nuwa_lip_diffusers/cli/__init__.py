"""The `nuwa-lip` command.

Each subcommand is a module with `add_arguments(parser)` and `run(arguments) -> exit status`. Heavy imports wait
inside `run`, so that help and usage errors come at once.
"""

import argparse
import sys
from collections.abc import Sequence

from . import app, compare, evaluate, inpaint, mask, train

COMMANDS = {"inpaint": inpaint, "mask": mask, "app": app, "train": train, "evaluate": evaluate, "compare": compare}
EXTRAS = {"app": "app", "train": "train", "evaluate": "eval", "compare": "eval"}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="nuwa-lip", description="Text-guided inpainting with NÜWA-LIP.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    try:
        return COMMANDS[arguments.command].run(arguments)
    except ModuleNotFoundError as error:
        if arguments.command not in EXTRAS:
            raise
        problem = f'{error.name} is not installed. In the checkout, run: pip install ".[{EXTRAS[arguments.command]}]"'
    except (OSError, ValueError, FloatingPointError) as error:
        problem = " ".join(str(error).split())
    except KeyboardInterrupt:
        return 130
    print(f"nuwa-lip: error: {problem}", file=sys.stderr)
    return 1
