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
    add("--reid", metavar="MODEL", help="name a detector's people with this re-ID model")
    gallery = "with --reid: a folder for each known person. For a re-ID model: images to match"
    add("--gallery", nargs="+", type=Path, default=[], help=gallery)
    add("--max-distance", type=float, help="with --reid: a name needs less (default: the model's)")
    add("--reid-classes", nargs="+", default=[], help="the classes to name (default: people)")
    add("--top-k", type=positive, default=10, help="the most results per image (default: 10)")
    add_vouching_config(parser)
    add_cfg_options(parser)
    add_device(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..deploy.infer import infer
    from ..deploy.inference import Inference

    infer(from_flags(Inference, arguments))
