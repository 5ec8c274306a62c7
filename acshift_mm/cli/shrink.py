"""Make a trained detector faster: prune its channels and fine-tune it, within a loss of AP."""

import argparse
from dataclasses import replace
from pathlib import Path

from . import options

_budget = options.number(float, lambda x: 0 < x < 1, "above 0 and below 1")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", help="a trained detector: a file, a shared folder or a URL")
    add("--data-root", type=Path, metavar="DIR", help="labelled images of the detector's classes")
    options.add_vouching_config(parser)
    add("--work-dir", type=Path, help="default: work_dirs/shrunk")
    summary = "leave these as they are, such as backbone, neck, rpn_head or mask_head"
    add("--keep", nargs="+", action="extend", default=[], metavar="PART", help=summary)
    summary = "the box and mask AP that the result may lose, also in int8 (default: 0.02)"
    add("--max-loss", type=options.fraction, help=summary)
    summary = "try only this share of the layers' time (default: search, from 0.3)"
    add("--budget", type=_budget, metavar="SHARE", help=summary)
    add("--resume", action="store_const", const="auto", help="go on from the last checkpoint")
    add("--seed", type=int, help="the random seed")
    add("--amp", action="store_true", help="fine-tune in mixed precision")
    options.add_device(parser)
    options.add_cfg_options(parser)
    options.add_coco_options(parser)
    options.add_launcher(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..compress.shrink import shrink

    job = replace(options.job_from(arguments), config="", checkpoint=None)
    settings = arguments.keep, arguments.budget, arguments.max_loss
    shrink(arguments.checkpoint, arguments.config, job, *settings)
