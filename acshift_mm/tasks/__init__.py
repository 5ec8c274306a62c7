"""The tasks: data, training and scoring. Each imports its own libraries, and none another task."""

from collections.abc import Collection
from importlib import import_module
from typing import Protocol

from mmengine.config import Config

from ..config.job import Job
from ..config.plan import Plan
from ..engine.metrics import Outcome
from ..engine.work_dir import WorkDir
from ..errors import InputError


class Task(Protocol):
    """What a task's ``task`` module offers."""

    # The main scores' keys in metrics.json, and their headings.
    HEADLINE: dict[str, str]
    # Which of the optional flags apply to the task. The others are refused.
    FLAGS: tuple[str, ...]

    def choose_data(self, cfg: Config, job: Job) -> None:
        """Give ``cfg`` the task's scope, and the data of ``--data-root`` or ``--demo``."""

    def run(self, plan: Plan, work_dir: WorkDir) -> Outcome:
        """Train, or test. ``work_dir`` is started once all input has been accepted."""


def refuse_flags(task: str, given: Collection[str], allowed: Collection[str]) -> None:
    for flag in (flag for flag in given if flag not in allowed):
        raise InputError(f"--{flag.replace('_', '-')} does not apply to {task}.")


def get_task(name: str) -> Task:
    return import_module(f"{__name__}.{name}.task")
