"""The ``acshift-mm`` command."""

import argparse
import errno
import io
import logging
import sys
import threading
from collections.abc import Sequence

from ..compat import explained_imports
from ..compat.missing_libraries import SetupError
from ..compat.mmcv_ops import MissingOpError
from ..errors import InputError
from ..messages import hide_library_warnings
from ..version import __version__
from . import (
    benchmark,
    compare,
    config,
    distill,
    doctor,
    export,
    infer,
    run,
    shrink,
    test,
    train,
    visualize,
)

COMMANDS = (
    *(train, test, infer, compare, distill, shrink, visualize),
    *(export, benchmark, config, run, doctor),
)
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


def _hide_failed_logs() -> None:
    """On a full disk, every log line and TensorBoard's thread would print a traceback. The run
    meets the same error when it saves, and reports it then.
    """

    def report(failure: threading.ExceptHookArgs) -> None:
        if not (isinstance(error := failure.exc_value, OSError) and error.errno in _DISK_FULL):
            threading.__excepthook__(failure)

    logging.raiseExceptions, threading.excepthook = False, report


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("acshift-mm", description="ACNet and shift ResNet backbones.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in COMMANDS:
        name, summary = command.__name__.rpartition(".")[2], command.__doc__
        subparser = commands.add_parser(name, help=summary, description=summary)
        command.add_arguments(subparser)
        subparser.set_defaults(command=command.run)
    hide_library_warnings()
    _hide_failed_logs()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A file's name need not be valid text.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with explained_imports():
            arguments = parser.parse_args(argv)
            return arguments.command(arguments) or 0
    except (InputError, SetupError, MissingOpError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return 130
