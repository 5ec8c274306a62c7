"""What a distillation is asked to do."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...backbones.presets import block_kind, hub_weights, preset, preset_name
from ...errors import InputError
from ...runs.swap import IDENTITY

_OPTION = "model.backbone."


@dataclass(frozen=True)
class Settings:
    backbone: str
    data_root: Path
    teacher: str | None = None
    work_dir: Path | None = None
    steps: int = 1000
    batch_size: int = 16
    size: int = 128
    lr: float = 1e-3
    seed: int = 0
    amp: bool = False
    resume: bool = False
    launcher: str = "none"
    cfg_options: dict[str, Any] = field(default_factory=dict)

    def student(self) -> dict[str, Any]:
        """The backbone's type and arguments."""
        student = preset(self.backbone)
        for key, value in self.cfg_options.items():
            if not key.startswith(_OPTION) or key.removeprefix(_OPTION) not in IDENTITY:
                raise InputError(
                    f"distill has no setting {key}. --cfg-options takes {_OPTION}NAME, where NAME "
                    f"is one of {', '.join(IDENTITY)}."
                )
            student[key.removeprefix(_OPTION)] = value
        if not block_kind(student):
            raise InputError(
                f"{self.backbone} has ResNet's layers and needs no distillation: give a ResNet of "
                "its depth to --backbone-weights."
            )
        return student

    def teacher_source(self) -> str:
        same_depth = hub_weights(dict(depth=self.student()["depth"]))
        return self.teacher or same_depth or str(hub_weights(preset("resnet50")))

    def folder(self) -> Path:
        return self.work_dir or Path("work_dirs", f"distill_{preset_name(self.backbone)}")
