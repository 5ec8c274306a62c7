"""Make starting weights for a shift network or a generalized ACNet, from a ResNet and images."""

import argparse
from pathlib import Path

from .options import add_cfg_options, add_device, add_launcher


def _count(text: str) -> int:
    if int(text) < 0:
        raise argparse.ArgumentTypeError(f"{text} is not 0 or more")
    return int(text)


def _batch_size(text: str) -> int:
    if int(text) < 2:
        raise argparse.ArgumentTypeError(f"batch norms need 2 crops or more, not {text}")
    return int(text)


def _size(text: str) -> int:
    if int(text) not in range(64, 513, 32):
        raise argparse.ArgumentTypeError(f"{text} is not a multiple of 32 from 64 to 512")
    return int(text)


def _rate(text: str) -> float:
    if not 0 < float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not above 0 and at most 1")
    return float(text)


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
    from ..commands.distill import Settings, distill

    given = {key: value for key, value in vars(arguments).items() if value is not None}
    distill(Settings(**{k: v for k, v in given.items() if k not in ("command", "local_rank")}))
