"""Score a checkpoint and write metrics.json."""

import argparse

from .options import add_config, add_run_options, job_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument("checkpoint", help="a file, a shared folder, a URL or an ONNX file")
    add_run_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..commands.run import run

    run(job_from(arguments))
