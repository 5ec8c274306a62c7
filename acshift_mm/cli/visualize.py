"""Draw an ACNet's importance degrees on an image, and the networks' receptive fields."""

import argparse
from pathlib import Path

from .options import add_device, positive


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", help="a path or a URL")
    add("image", type=Path)
    add("--out-dir", type=Path, default=Path("outputs"), help="default: outputs")
    add("--size", type=positive, help="the short side (default: 384, CIFAR's 32 or re-ID's own)")
    add_device(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..study.visualize import visualize

    image, folder = arguments.image, arguments.out_dir
    visualize(arguments.checkpoint, image, folder, arguments.size, arguments.device)
