"""The flags that several commands share."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import Any

from ..runs.job import Job


class _Options(argparse.Action):
    """mmengine's ``KEY=VALUE`` syntax, with mmengine imported only where the flag is used."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        from mmengine.config import DictAction

        if bare := [value for value in values if "=" not in value]:
            parser.error(f"{option_string} takes KEY=VALUE pairs, and got {bare[0]!r}")
        DictAction([], self.dest)(parser, namespace, values)


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help="a config file, or the name of one of ours or mmdet's")


def add_data_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--work-dir", type=Path, help="where logs, checkpoints and metrics.json go")
    add("--data-root", type=Path, metavar="DIR", help="your data set's folder")
    add("--demo", action="store_true", help="use a small data set that the program draws")
    add(
        "--cfg-options",
        nargs="+",
        action=_Options,
        default={},
        metavar="KEY=VALUE",
        help="override settings of the config",
    )
    add = parser.add_argument_group("COCO data in another layout").add_argument
    for role in ("train", "val"):
        add(f"--{role}-ann", type=Path, metavar="FILE", help=f"the {role} annotations")
        add(f"--{role}-images", type=Path, metavar="DIR", help=f"the {role} images")
    add("--ignore-exif", action="store_true", help="images were labelled without their EXIF turn")


def add_run_options(parser: argparse.ArgumentParser) -> None:
    add_data_options(parser)
    add = parser.add_argument
    add("--backbone-weights", metavar="PATH|none", help="a path, a URL, hf://OWNER/REPO or none")
    add("--amp", action="store_true", help="use mixed precision")
    add("--show-dir", type=Path, metavar="DIR", help="save pictures of the predictions here")
    add("--launcher", choices=("none", "pytorch", "slurm", "mpi"), default="none")
    add("--local_rank", "--local-rank", type=int, help=argparse.SUPPRESS)


def job_from(arguments: argparse.Namespace) -> Job:
    given = vars(arguments)
    return Job(**{field.name: given[field.name] for field in fields(Job) if field.name in given})
