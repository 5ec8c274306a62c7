"""Write a short config that swaps another config's backbone."""

import argparse
from pathlib import Path

from .options import add_backbone, add_cfg_options, add_config, add_weights


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    add_backbone(parser, required=True)
    add_weights(parser)
    add_cfg_options(parser)
    parser.add_argument("-o", "--output", type=Path, help="by default CONFIG_PRESET.py, here")


def run(arguments: argparse.Namespace) -> None:
    from ..config.swap_config import write_config

    choices = (arguments.backbone, arguments.backbone_weights, arguments.cfg_options)
    print(f"Wrote {write_config(arguments.config, *choices, arguments.output)}")
