"""Make starting weights for a shift network or a generalized ACNet, from a ResNet and images."""

import argparse
from pathlib import Path

from .options import add_cfg_options, add_device, add_launcher, from_flags, number

_count = number(int, lambda n: n >= 0, "0 or more")
_batch_size = number(int, lambda n: n >= 2, "the 2 crops or more that batch norms need")
_size = number(int, range(64, 513, 32).__contains__, "a multiple of 32 from 64 to 512")
_rate = number(float, lambda x: 0 < x <= 1, "above 0 and at most 1")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--backbone", metavar="PRESET", required=True, help="the student, such as shift4c_r50")
    add("--data-root", type=Path, metavar="DIR", required=True, help="images, at any depth")
    add("--teacher", metavar="PATH", help="a ResNet: a path, a URL or hf://OWNER/REPO")
    add("--work-dir", type=Path, help="default: work_dirs/distill_PRESET")
    add("--steps", type=_count, help="of gradient descent, after the fit (default: 1000)")
    add("--batch-size", type=_batch_size, help="crops per step and rank (default: 16)")
    add("--size", type=_size, help="a crop's side in pixels, at first (default: 128)")
    add("--lr", type=_rate, help="the highest learning rate (default: 0.001)")
    add("--seed", type=_count, help="default: 0")
    add("--amp", action="store_true", help="use mixed precision")
    add("--resume", action="store_true", help="go on from the work directory's last checkpoint")
    add("--workers", type=_count, help="that load crops (default: a GPU's spare cores, up to 8)")
    add_device(parser)
    add_cfg_options(parser)
    add_launcher(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..compress.distill import Distillation, distill

    distill(from_flags(Distillation, arguments))
