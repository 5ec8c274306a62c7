"""The tasks. Each imports its own libraries, and none imports another."""

from dataclasses import fields
from importlib import import_module
from typing import Any, Protocol

from mmengine.config import Config

from ..errors import InputError
from ..runs.inference import Inference
from ..runs.job import Job, Outcome

TASKS = ("detection", "classification", "reid", "graph")
_SCOPES = {None: "detection", "mmdet": "detection", "mmpretrain": "classification"}


class Task(Protocol):
    """What a task's ``task`` module offers."""

    NORM_EVAL_DEFAULT: bool
    # The keys in metrics.json that `compare` shows, and their headings.
    HEADLINE: dict[str, str]
    # Which of the optional flags apply to the task. The others are refused.
    FLAGS: tuple[str, ...]

    def choose_data(self, cfg: Config, job: Job) -> None:
        """Point ``cfg`` at the data of ``--data-root`` or ``--demo``."""

    def run(self, cfg: Config, job: Job, loaded: dict[str, Any] | None) -> Outcome:
        """Train, or test. ``loaded`` is the checkpoint at ``cfg.load_from``."""

    def infer(self, cfg: Config, checkpoint: dict[str, Any], request: Inference) -> None:
        """Write the model's results for ``request.images``."""

    def whole_model(self, cfg: Config, checkpoint: dict[str, Any], source: str) -> Any:
        """A module from normalised images to one tensor, or None where the model is not that."""


def task_name(cfg: Config) -> str:
    scope = cfg.get("default_scope")
    name = cfg.get("task") or _SCOPES.get(scope, scope)
    if name not in TASKS:
        raise InputError(f"The config is for {name!r}, and the tasks are {', '.join(TASKS)}.")
    return name


def refuse_flags(name: str, arguments: Any, optional: tuple[str, ...]) -> None:
    for field in fields(arguments):
        default = field.default_factory() if callable(field.default_factory) else field.default
        given = field.name in optional and getattr(arguments, field.name) != default
        if given and field.name not in get_task(name).FLAGS:
            raise InputError(f"--{field.name.replace('_', '-')} does not apply to {name}.")


def get_task(name: str) -> Task:
    return import_module(f"{__name__}.{name}.task")
