"""Run another Python script, such as mmdet's tools, with the ops bridge and our backbones."""

import argparse
import runpy
import sys
from pathlib import Path
from types import ModuleType

from wrapt import register_post_import_hook

from ..compat import mmengine_checkpoints
from ..errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("script", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the script")


def _read_images_as_we_do(mmcv: ModuleType) -> None:
    from ..data import image_loader

    image_loader.install()


def run(arguments: argparse.Namespace) -> None:
    if not arguments.script.is_file():
        raise InputError(f"There is no script at {arguments.script}.")
    mmengine_checkpoints.install()
    register_post_import_hook(_read_images_as_we_do, "mmcv")
    sys.argv = [str(arguments.script), *arguments.arguments]
    sys.path[0] = str(arguments.script.resolve().parent)
    runpy.run_path(str(arguments.script), run_name="__main__")
