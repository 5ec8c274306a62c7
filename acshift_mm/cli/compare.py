"""Train a config with several backbones and seeds, and give each one's gain with its interval."""

import argparse

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    add = parser.add_argument
    add("--backbones", nargs="+", default=[], metavar="PRESET", help="the baseline comes first")
    add(
        "--contender",
        nargs="+",
        action="append",
        default=[],
        metavar=("NAME", "KEY=VALUE"),
        help="one more, with its own backbone=PRESET, weights=PATH and settings of the config",
    )
    add("--seeds", type=options.positive, default=3, metavar="N", help="runs of each (default: 3)")
    options.add_speed_options(parser)
    options.add_weights(parser)
    options.add_data_options(parser)
    options.add_epochs(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..study.compare import compare
    from ..study.compare.contenders import contenders_from

    contenders = contenders_from(arguments.backbones, arguments.contender)
    compare(options.job_from(arguments), contenders, arguments.seeds)
