"""The ``acshift-mm`` command."""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from ..compat import explained_imports
from ..compat.frame_stack import in_one_chunk
from ..compat.full_disk import hide_failed_logs
from ..compat.missing_libraries import SetupError
from ..compat.mmcv_ops import MissingOpError
from ..errors import InputError
from ..messages import hide_library_warnings
from ..urls import without_secrets
from ..version import __version__

_NAMES = "train test infer compare distill shrink visualize export benchmark config run doctor"
COMMANDS = [import_module(f"{__package__}.{name}") for name in _NAMES.split()]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(without_secrets(message))


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser("acshift-mm", description="ACNet and shift ResNet backbones.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in COMMANDS:
        name, summary = command.__name__.rpartition(".")[2], command.__doc__
        subparser = commands.add_parser(name, help=summary, description=summary)
        command.add_arguments(subparser)
        subparser.set_defaults(command=command.run)
    hide_library_warnings()
    hide_failed_logs()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A file's name need not be valid text.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with explained_imports():
            arguments = parser.parse_args(argv)
            return in_one_chunk(lambda: arguments.command(arguments)) or 0
    except (InputError, SetupError, MissingOpError, OSError) as error:
        print(f"error: {without_secrets(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return 130
