"""What the user asked of ``train`` or ``test``."""

from dataclasses import dataclass, field
from pathlib import Path

from ..tree import Settings

RECIPE_FLAGS = ("epochs", "size", "batch_size")
# The flags that not every task has a use for.
TASK_FLAGS = (
    *("train_ann", "val_ann", "train_images", "val_images", "ignore_exif", "crowds_as_objects"),
    *("backbone", "backbone_weights", "amp", "compile", "auto_scale_lr", "launcher", "show_dir"),
    *("split", *RECIPE_FLAGS),
)


@dataclass
class Job:
    """The flags of ``train`` and ``test``, under their own names."""

    config: str
    checkpoint: str | None = None
    work_dir: Path | None = None
    backbone: str | None = None
    backbone_weights: str | None = None
    data_root: Path | None = None
    train_ann: Path | None = None
    val_ann: Path | None = None
    train_images: Path | None = None
    val_images: Path | None = None
    split: float | None = None
    epochs: int | None = None
    size: int | None = None
    batch_size: int | None = None
    ignore_exif: bool = False
    crowds_as_objects: bool = False
    demo: bool = False
    resume: str | None = None
    amp: bool = False
    compile: bool = False
    auto_scale_lr: bool = False
    device: str | None = None
    seed: int | None = None
    launcher: str = "none"
    show_dir: Path | None = None
    cfg_options: Settings = field(default_factory=dict)

    @property
    def training(self) -> bool:
        return self.checkpoint is None

    @property
    def task_flags(self) -> list[str]:
        """Return those of ``TASK_FLAGS`` that the user gave."""
        return [name for name in TASK_FLAGS if getattr(self, name) != getattr(Job, name)]
