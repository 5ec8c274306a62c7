"""What each task on images offers to ``load``, ``infer`` and ``export``."""

from importlib import import_module
from typing import Protocol

from mmengine.config import Config
from torch import nn

from ..backbones.family import type_name
from ..config.job import Job
from ..config.loading import task_name
from ..data.given_images import Picture
from ..errors import InputError
from ..saved.model import SavedModel
from ..tree import Settings
from .exportable import Exportable
from .inference import Inference
from .predictor import Predictor
from .runtime import OnnxNetwork


class Deployed(Protocol):
    """The module of a task, beside this file."""

    # Which of ``infer``'s optional flags apply.
    FLAGS: tuple[str, ...]

    def predictor(
        self, cfg: Config, saved: SavedModel, device: str, score_thr: float | None
    ) -> Predictor:
        """Return the trained model with its preprocessing."""

    def infer(self, cfg: Config, saved: SavedModel, request: Inference, device: str) -> None:
        """Write the predictor's results for ``request.images``."""

    def exportable(self, cfg: Config, saved: SavedModel) -> Exportable:
        """Return the whole model, ready to be traced."""

    def training_images(self, cfg: Config, job: Job, count: int) -> list[Picture]:
        """Return up to ``count`` of the training images under ``--data-root``."""

    def from_onnx(self, cfg: Config, network: OnnxNetwork) -> nn.Module:
        """Return a module that is called as the PyTorch model is, and runs ``network``."""


_MODULES = dict(detection=".detection.task", classification=".classification", reid=".reid.task")


def is_base_reid(config: Config | Settings) -> bool:
    """Tell mmdet's own re-ID model, which trains as its detectors do."""
    return type_name(config.get("model") or {}) == "BaseReID"


def kind_of(cfg: Config) -> str:
    """Return the task whose results the model gives."""
    return "reid" if is_base_reid(cfg) else task_name(cfg)


def deployed(cfg: Config) -> Deployed:
    if not (module := ".reid.base_reid" if is_base_reid(cfg) else _MODULES.get(task_name(cfg))):
        raise InputError("This model classifies nodes, not images. Score it with `test`.")
    return import_module(module, __package__)
