"""Write a checkpoint as ONNX, and check it in ONNX Runtime."""

import argparse
from pathlib import Path

from .options import add_device


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", help="a path or a URL")
    add("--out", type=Path, default=Path("outputs/model.onnx"), help="default: outputs/model.onnx")
    add("--backbone-only", action="store_true", help="leave out a classifier's or re-ID head")
    add("--config", help="for a checkpoint that another program saved, or with custom modules")
    add_device(parser, "cpu; the file is checked against PyTorch there")


def run(arguments: argparse.Namespace) -> None:
    from ..commands.export import export

    export(
        arguments.checkpoint,
        arguments.out,
        arguments.backbone_only,
        arguments.config,
        arguments.device,
    )
