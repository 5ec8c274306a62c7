"""Write a checkpoint for shipping or for sharing."""

from dataclasses import dataclass, field
from pathlib import Path

from ...checkpoint.read import read_checkpoint
from ...config.job import Job
from ...engine.device import choose_device
from ...errors import InputError
from .source import Source


@dataclass
class Settings:
    """The flags of ``export``."""

    checkpoint: str
    out: Path | None = None
    format: str = "onnx"
    whole_model: bool = False
    backbone_only: bool = False
    int8: bool = False
    config: str | None = None
    device: str | None = None
    # Only its flags for data count.
    data: Job = field(default_factory=lambda: Job(""))


def _check_flags(settings: Settings, out: Path) -> None:
    if settings.format == "safetensors":
        if given := [name for name in ("backbone_only", "int8") if getattr(settings, name)]:
            raise InputError(f"--{given[0].replace('_', '-')} applies only to --format onnx.")
        if out.is_file() or out.suffix.lower() in (".onnx", ".safetensors", ".pth"):
            raise InputError(f"For safetensors --out must name a folder, and is {out}.")
    elif out.suffix.lower() != ".onnx":
        raise InputError(
            f"--out must end in .onnx, and is {out}. For a folder, add --format safetensors."
        )
    names_data = settings.data != Job("")
    if (settings.int8 or names_data) and not (settings.int8 and settings.data.data_root):
        raise InputError(
            "--int8 and --data-root DIR go together: DIR has the images to calibrate on."
        )


def export(settings: Settings) -> None:
    choose_device(settings.device or "cpu")
    sharing = settings.format == "safetensors"
    out = settings.out or Path("outputs", "model" if sharing else "model.onnx")
    _check_flags(settings, out)
    source = Source.of(read_checkpoint(settings.checkpoint), settings.config)
    if sharing:
        from .share import share

        share(source, out)
    else:  # Only this needs the onnx extra.
        from .ship import ship

        whole = False if settings.backbone_only else settings.whole_model or None
        ship(source, out, whole, settings.data if settings.int8 else None)
