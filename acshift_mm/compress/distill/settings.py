"""What a distillation is asked to do."""

from dataclasses import dataclass, field
from pathlib import Path

from ...backbones.family import FAMILIES, block_kind, depth_of
from ...backbones.presets import preset, preset_name
from ...backbones.skeleton import BASIC_DEPTHS
from ...checkpoint.known_weights import imagenet_weights
from ...errors import InputError
from ...tree import Settings

_OPTION = "model.backbone."
_IMAGENET_SIZE = 224


@dataclass(frozen=True)
class Distillation:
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
    workers: int | None = None
    device: str | None = None
    resume: bool = False
    launcher: str = "none"
    cfg_options: Settings = field(default_factory=dict)
    last_size: int | None = None

    def student(self) -> Settings:
        """Return the student's type and arguments, and refuse one that cannot be distilled."""
        student = preset(self.backbone)
        names = ["depth", *(name for family in FAMILIES.values() for name in family.arch_args)]
        for key, value in self.cfg_options.items():
            if not key.startswith(_OPTION) or key.removeprefix(_OPTION) not in names:
                raise InputError(
                    f"distill has no setting {key}. --cfg-options takes {_OPTION}NAME, where NAME "
                    f"is one of {', '.join(names)}."
                )
            student[key.removeprefix(_OPTION)] = value
        if not block_kind(student):
            raise InputError(
                f"{self.backbone} has ResNet's layers and needs no distillation: give a ResNet of "
                "its depth to --backbone-weights."
            )
        if depth_of(student) in BASIC_DEPTHS:
            raise InputError(f"distill needs bottlenecks, which depth={depth_of(student)} lacks.")
        return student

    def teacher_source(self) -> str:
        same_depth = imagenet_weights(depth_of(self.student()))
        return self.teacher or same_depth or str(imagenet_weights(50))

    def size_at(self, step: int) -> int:
        """Return the crops' side at ``step``. Steps count from 1, and 0 is the fit.

        It grows for the last third, as on a small crop the last stage sees little but borders.
        """
        if 3 * step <= 2 * self.steps:
            return self.size
        return self.last_size or max(self.size, min(self.size * 7 // 4, _IMAGENET_SIZE))

    def count_at(self, step: int, count: int) -> int:
        """Scale a crop count to keep its pixels at ``step``'s size, but keep 2 for the norms."""
        return max(round(count * (self.size / self.size_at(step)) ** 2), 2)

    def folder(self) -> Path:
        return self.work_dir or Path("work_dirs", f"distill_{preset_name(self.backbone)}")
