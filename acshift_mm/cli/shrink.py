"""Make a trained detector faster: replace its 3×3 convolutions by shifts, and fine-tune it."""

import argparse
from dataclasses import replace
from pathlib import Path

from .options import (
    add_cfg_options,
    add_coco_options,
    add_device,
    add_launcher,
    add_vouching_config,
    job_from,
    number,
)

_budget = number(float, lambda x: 0 < x < 1, "above 0 and below 1")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", help="a trained detector: a file, a shared folder or a URL")
    add("--data-root", type=Path, metavar="DIR", help="labelled images of the detector's classes")
    add_vouching_config(parser)
    add("--work-dir", type=Path, help="default: work_dirs/shrunk")
    add(
        "--keep",
        nargs="+",
        action="extend",
        default=[],
        metavar="PART",
        help="leave these as they are, such as backbone, neck, rpn_head or mask_head",
    )
    add(
        "--budget",
        type=_budget,
        default=0.15,
        metavar="SHARE",
        help="of the replaced layers' multiply-adds, what the new ones may take (default: 0.15)",
    )
    add("--resume", action="store_const", const="auto", help="go on from the last checkpoint")
    add("--seed", type=int, help="the random seed")
    add("--amp", action="store_true", help="fine-tune in mixed precision")
    add_device(parser)
    add_cfg_options(parser)
    add_coco_options(parser)
    add_launcher(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..compress.shrink import shrink

    job = replace(job_from(arguments), config="", checkpoint=None)
    shrink(arguments.checkpoint, arguments.config, job, arguments.keep, arguments.budget)
