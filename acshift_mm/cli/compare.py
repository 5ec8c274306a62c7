"""Train a config with several backbones and seeds, and put the results in one table."""

import argparse

from .options import (
    add_config,
    add_data_options,
    add_speed_options,
    add_weights,
    job_from,
    positive,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    add = parser.add_argument
    add("--backbones", nargs="+", required=True, metavar="PRESET", help="the baseline comes first")
    add("--seeds", type=positive, default=3, metavar="N", help="runs per backbone (default: 3)")
    add_speed_options(parser)
    add_weights(parser)
    add_data_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..commands.compare import compare

    compare(job_from(arguments), arguments.backbones, arguments.seeds)
