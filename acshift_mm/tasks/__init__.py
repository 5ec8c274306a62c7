"""The tasks. Each imports its own libraries, and none imports another."""

from dataclasses import fields
from importlib import import_module
from typing import Protocol

from mmengine.config import Config

from ..checkpoint.read import Checkpoint
from ..config.job import Job
from ..config.plan import Plan
from ..data.given_images import Picture
from ..engine.exportable import Exportable
from ..engine.inference import Inference
from ..engine.metrics import Outcome
from ..engine.predictor import Predictor
from ..engine.work_dir import WorkDir
from ..errors import InputError

IMAGE_TASKS = ("detection", "classification", "reid")
TASKS = (*IMAGE_TASKS, "graph")
_SCOPES = {None: "detection", "mmdet": "detection", "mmpretrain": "classification"}


class Task(Protocol):
    """What a task's ``task`` module offers."""

    # The keys in metrics.json that `compare` shows, and their headings.
    HEADLINE: dict[str, str]
    # Whether `export` writes more than the backbone without --whole-model.
    WHOLE_BY_DEFAULT: bool
    # What the Hugging Face hub calls the task.
    HUB_TAG: str
    # Which of the optional flags apply to the task. The others are refused.
    FLAGS: tuple[str, ...]

    def choose_data(self, cfg: Config, job: Job) -> None:
        """Give ``cfg`` the task's scope, and the data of ``--data-root`` or ``--demo``."""

    def run(self, plan: Plan, work_dir: WorkDir) -> Outcome:
        """Train, or test. ``work_dir`` is started once all input has been accepted."""

    def predictor(
        self, cfg: Config, checkpoint: Checkpoint, device: str, score_thr: float
    ) -> Predictor:
        """The trained model, in PyTorch or from its ONNX file."""

    def infer(self, cfg: Config, checkpoint: Checkpoint, request: Inference, device: str) -> None:
        """Write the predictor's results for ``request.images``."""

    def exportable(self, cfg: Config, checkpoint: Checkpoint) -> Exportable:
        """The whole model."""

    def training_images(self, cfg: Config, job: Job, count: int) -> list[Picture]:
        """Up to ``count`` of those under ``--data-root``. Only a task with a predictor has this."""


def task_name(cfg: Config) -> str:
    scope = cfg.get("default_scope")
    name = cfg.get("task") or _SCOPES.get(scope, scope)
    if name not in TASKS:
        raise InputError(f"The config is for {name!r}, and the tasks are {', '.join(TASKS)}.")
    return name


def refuse_flags(name: str, arguments: Job | Inference, optional: tuple[str, ...]) -> None:
    for field in fields(arguments):
        default = field.default_factory() if callable(field.default_factory) else field.default
        given = field.name in optional and getattr(arguments, field.name) != default
        if given and field.name not in get_task(name).FLAGS:
            raise InputError(f"--{field.name.replace('_', '-')} does not apply to {name}.")


def get_task(name: str) -> Task:
    return import_module(f"{__name__}.{name}.task")
