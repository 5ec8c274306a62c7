"""Write a checkpoint as ONNX, checked in ONNX Runtime, or as a folder to share."""

import argparse
from dataclasses import replace
from pathlib import Path

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, add_either = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("checkpoint", help="a file, a shared folder or a URL")
    add("--out", type=Path, help="default: outputs/model.onnx, or the folder outputs/model")
    add("--format", type=str.lower, choices=("onnx", "safetensors"), default="onnx")
    add_either("--whole-model", action="store_true", help="a detector with its heads and NMS")
    add_either("--backbone-only", action="store_true", help="leave out any head")
    add("--int8", action="store_true", help="quantise, and print the score before and after")
    add("--max-loss", type=options.fraction, help="the score that int8 may lose (default: 0.02)")
    add("--data-root", type=Path, metavar="DIR", help="for --int8: the data set, as for train")
    options.add_vouching_config(parser)
    options.add_cfg_options(parser)
    options.add_device(parser, "cpu; the file is checked against PyTorch there")
    options.add_coco_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..deploy.export import Export, export

    data = replace(options.job_from(arguments), config="", checkpoint=None, device=None)
    export(options.from_flags(Export, arguments, data=replace(data, cfg_options={})))
