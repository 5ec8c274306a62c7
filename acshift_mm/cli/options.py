"""The flags that several commands share."""

import argparse
import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from ..config.job import Job
from ..tree import Settings

T = TypeVar("T")


class _Options(argparse.Action):
    """mmengine's ``KEY=VALUE`` syntax, with mmengine imported only where the flag is used."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        from mmengine.config import DictAction

        if bare := [value for value in values if "=" not in value]:
            parser.error(f"{option_string} takes KEY=VALUE pairs, and got {bare[0]!r}")
        DictAction([], self.dest)(parser, namespace, values)


class _PresetNames:
    """The presets' names, listed only when the help is printed, as that imports PyTorch."""

    def __str__(self) -> str:
        from ..backbones.family import PRESETS

        return ", ".join(PRESETS)


def number(kind: Callable[[str], T], fits: Callable[[T], bool], wanted: str) -> Callable[[str], T]:
    """Return an argument's ``type``, which takes a number that ``fits``."""

    def parse(text: str) -> T:
        with suppress(ValueError):
            if fits(value := kind(text)):
                return value
        raise argparse.ArgumentTypeError(f"{text} is not {wanted}")

    return parse


positive = number(int, lambda n: n >= 1, "1 or more")
fraction = number(float, lambda x: 0 <= x <= 1, "between 0 and 1")
_share = number(float, lambda x: 0 < x <= 1, "a share above 0 and up to 1, such as 0.2")
_side = number(int, lambda n: 32 <= n <= 8192, "a number of pixels from 32 to 8192")


def _device(text: str) -> str:
    if not re.fullmatch(r"cpu|mps|cuda(:[0-9]+)?", name := text.strip().lower()):
        raise argparse.ArgumentTypeError(f"{text} is not cpu, cuda, cuda:N or mps")
    return name


def add_device(
    parser: argparse.ArgumentParser, default: str = "a CUDA GPU if there is one, else the CPU"
) -> None:
    summary = f"cpu, cuda, cuda:N or mps (default: {default})"
    parser.add_argument("--device", type=_device, help=summary)


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help="a config file, or the name of one of ours or mmdet's")


def add_backbone(parser: argparse.ArgumentParser, required: bool = False) -> None:
    flag = parser.add_argument("--backbone", metavar="PRESET", required=required)
    summary = (
        "swap the config's backbone for one of %(names)s; adaptive keeps it, and makes its 3x3 "
        "convolutions adaptive"
    )
    vars(flag).update(help=summary, names=_PresetNames())


def add_weights(parser: argparse.ArgumentParser) -> None:
    summary = "a path, a URL, hf://OWNER/REPO or none"
    parser.add_argument("--backbone-weights", metavar="PATH|none", help=summary)


def add_cfg_options(parser: argparse.ArgumentParser) -> None:
    shown: Settings = dict(metavar="KEY=VALUE", help="override settings of the config")
    parser.add_argument("--cfg-options", nargs="+", action=_Options, default={}, **shown)


def add_data_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--work-dir", type=Path, help="where logs, checkpoints and metrics.json go")
    add("--data-root", type=Path, metavar="DIR", help="your data set's folder")
    summary = "of data without a split, the share to score on (default: 0.2)"
    add("--split", type=_share, metavar="SHARE", help=summary)
    add("--size", type=_side, metavar="PIXELS", help="the longer side that images are resized to")
    add(
        "--batch-size", type=positive, metavar="N", help="images per step and GPU; the rate follows"
    )
    add("--demo", action="store_true", help="use a small data set that the program draws")
    add_cfg_options(parser)
    add_coco_options(parser)


def add_epochs(parser: argparse.ArgumentParser) -> None:
    summary = "how long to train; the schedule follows"
    parser.add_argument("--epochs", type=positive, metavar="N", help=summary)


def add_coco_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("detection data in another layout").add_argument
    for role in ("train", "val"):
        summary = f"the {role} labels: a COCO file, or a list or subfolder of --data-root"
        add(f"--{role}-ann", type=Path, metavar="FILE", help=summary)
        add(f"--{role}-images", type=Path, metavar="DIR", help=f"the {role} images")
    add("--ignore-exif", action="store_true", help="images were labelled without their EXIF turn")
    add("--crowds-as-objects", action="store_true", help="read iscrowd and difficult as objects")


def add_speed_options(parser: argparse.ArgumentParser) -> None:
    add_device(parser)
    parser.add_argument("--amp", action="store_true", help="use mixed precision")
    parser.add_argument("--compile", action="store_true", help="torch.compile the backbone")


def add_launcher(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--launcher", choices=("none", "pytorch", "slurm", "mpi"), default="none")
    parser.add_argument("--local_rank", "--local-rank", type=int, help=argparse.SUPPRESS)


def add_run_options(parser: argparse.ArgumentParser) -> None:
    add_data_options(parser)
    add_backbone(parser)
    add_weights(parser)
    add_speed_options(parser)
    add = parser.add_argument
    add("--show-dir", type=Path, metavar="DIR", help="save pictures of the predictions here")
    add_launcher(parser)


def add_vouching_config(parser: argparse.ArgumentParser, dest: str = "config") -> None:
    summary = "for another program's checkpoint, or one with parts that are not on the safe list"
    parser.add_argument("--config", dest=dest, metavar="CONFIG", help=summary)


def from_flags(kind: Callable[..., T], arguments: argparse.Namespace, **others: object) -> T:
    """Build the dataclass ``kind`` from the flags of its fields' names that have a value."""
    names = inspect.signature(kind).parameters
    given = {key: value for key, value in vars(arguments).items() if value is not None}
    return kind(**{key: given[key] for key in names if key in given} | others)


def job_from(arguments: argparse.Namespace) -> Job:
    return from_flags(Job, arguments, config=arguments.config or "")
