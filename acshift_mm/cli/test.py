"""Score a checkpoint and write metrics.json."""

import argparse

from ..errors import InputError
from .options import add_run_options, add_vouching_config, job_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("config", metavar="[config]", help="names the data (default: the checkpoint's own)")
    # Unlike nargs="?", this lets flags stand between the two.
    add("checkpoint", help="a file, a shared folder, a URL or an ONNX file").required = False
    add_vouching_config(parser, dest="named")
    add_run_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..deploy.opening import open_model
    from ..tasks.run import run

    if arguments.checkpoint is None:
        arguments.config, arguments.checkpoint = arguments.named, arguments.config
    elif arguments.named:
        raise InputError("The config is named twice. Leave out --config.")
    run(job_from(arguments), tested=open_model(arguments.checkpoint))
