"""What ``infer`` needs in every task."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.device import get_device
from mmengine.model import revert_sync_batchnorm
from torch import nn

from ..backbones.presets import type_name
from .checkpoints import backbone_in, load_model
from .configs import dicts_in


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


def pipeline_of(cfg: Config) -> list[Any]:
    """An OpenMMLab config's steps for a test image that has no labels."""
    loader = cfg.get("test_dataloader") or cfg.val_dataloader
    steps = next(node["pipeline"] for node in dicts_in(loader) if node.get("pipeline"))
    return [step for step in steps if not type_name(step).endswith("Annotations")]


def load_for_inference(model: nn.Module, checkpoint: dict[str, Any], source: str) -> Any:
    model = revert_sync_batchnorm(model)
    load_model(model, backbone_in(model), checkpoint, source, whole=True)
    return model.to(get_device()).eval()
