"""Train a config, score it and write metrics.json."""

import argparse

from .options import add_config, add_epochs, add_run_options, job_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    add_run_options(parser)
    add_epochs(parser)
    add = parser.add_argument
    summary = "continue from the work directory's last checkpoint, or from this one"
    add("--resume", nargs="?", const="auto", metavar="CHECKPOINT", help=summary)
    add("--seed", type=int, help="the random seed")
    add("--auto-scale-lr", action="store_true", help="scale the learning rate to the batch size")


def run(arguments: argparse.Namespace) -> None:
    from ..tasks.run import run

    run(job_from(arguments))
