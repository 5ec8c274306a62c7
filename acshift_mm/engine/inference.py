"""What ``infer`` and ``export`` need in every task."""

from dataclasses import dataclass, field
from pathlib import Path

from mmengine.device import get_device
from mmengine.model import BaseModel, revert_sync_batchnorm
from torch import nn

from ..backbones.weights import load_model
from ..checkpoint.read import Checkpoint, Settings


@dataclass
class Inference:
    """The arguments of ``infer``."""

    checkpoint: str
    images: list[Path]
    out_dir: Path
    config: str | None = None
    score_thr: float = 0.3
    gallery: list[Path] = field(default_factory=list)
    top_k: int = 10
    device: str | None = None


@dataclass
class Exportable:
    """A model from normalised images to the tensor ``output``, and what its user must know."""

    model: nn.Module
    output: str
    preprocessing: Settings
    notes: Settings = field(default_factory=dict)


def load_for_inference(model: BaseModel, checkpoint: Checkpoint) -> BaseModel:
    model = revert_sync_batchnorm(model)
    load_model(model, checkpoint, whole=True)
    return model.to(get_device()).eval()
