"""Run another Python script, such as mmdet's tools, with the ops bridge and our backbones."""

import argparse
import runpy
import sys
from pathlib import Path

from ..compat import mmengine_checkpoints
from ..errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("script", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the script")


def run(arguments: argparse.Namespace) -> None:
    if not arguments.script.is_file():
        raise InputError(f"There is no script at {arguments.script}.")
    mmengine_checkpoints.install()
    sys.argv = [str(arguments.script), *arguments.arguments]
    sys.path[0] = str(arguments.script.resolve().parent)
    runpy.run_path(str(arguments.script), run_name="__main__")
