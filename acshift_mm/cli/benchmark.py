"""Time backbones in PyTorch or in a runtime, alone or inside Mask R-CNN, with their memory."""

import argparse
from pathlib import Path

from .options import add_speed_options, from_flags, positive


def _size(text: str) -> tuple[int, int]:
    height, _, width = text.lower().replace("×", "x").partition("x")
    size = int(height), int(width or height)
    if min(size) < 64 or max(size) > 4096:
        raise argparse.ArgumentTypeError(f"each side of {text} must be from 64 to 4096")
    return size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--backbones",
        nargs="+",
        metavar="NAME",
        help="presets, with any of +plain, +literal and +unshifted, or a library's ResNet such as "
        "torchvision:resnet50, timm:resnet50 or mmdet:resnet101; with a runtime, also +int8 or "
        "+pytorch (default: both families and peers)",
    )
    runtimes = ("pytorch", "onnxruntime", "openvino")
    add("--runtime", type=str.lower, choices=runtimes, help="where to time (default: pytorch)")
    add("--mask-rcnn", action="store_true", help="time the whole detector")
    add("--sizes", nargs="+", type=_size, metavar="HxW", help="default: 224 800x1333")
    add("--batch", type=positive, help="default: 8, or 1 in a runtime and for images above 512x512")
    add("--rounds", type=positive, default=9, help="timed steps per backbone (default: 9)")
    add("--out-dir", type=Path, default=Path("outputs"), help="default: outputs")
    add_speed_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..study.benchmark import Benchmark, benchmark

    benchmark(from_flags(Benchmark, arguments))
