"""Run a checkpoint on images or videos, and write pictures and JSON."""

import argparse
from pathlib import Path

from .options import (
    add_cfg_options,
    add_device,
    add_vouching_config,
    fraction,
    from_flags,
    positive,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", help="a file, a shared folder, a URL or an ONNX file")
    add("images", nargs="+", type=Path, help="image files, folders of them, or videos")
    add("--out-dir", type=Path, default=Path("outputs"), help="default: outputs")
    add("--score-thr", type=fraction, help="the lowest score to keep (default: 0.3)")
    add("--gallery", nargs="+", type=Path, default=[], help="re-ID: images to find matches in")
    add("--top-k", type=positive, default=10, help="the most results per image (default: 10)")
    add_vouching_config(parser)
    add_cfg_options(parser)
    add_device(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..deploy.infer import infer
    from ..deploy.inference import Inference

    infer(from_flags(Inference, arguments))
