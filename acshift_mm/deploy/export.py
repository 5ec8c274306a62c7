"""Write a checkpoint for shipping or for sharing."""

from dataclasses import dataclass, field
from pathlib import Path

from ..config.job import Job
from ..engine.device import choose_device
from ..errors import InputError
from ..messages import say
from ..output import Output
from ..saved.model import SavedModel
from ..tree import Settings
from .share import SHARED_FILES, share


@dataclass
class Export:
    """The flags of ``export``."""

    checkpoint: str
    out: Path | None = None
    format: str = "onnx"
    whole_model: bool = False
    backbone_only: bool = False
    int8: bool = False
    max_loss: float | None = None
    config: str | None = None
    cfg_options: Settings = field(default_factory=dict)
    device: str | None = None
    # Only its flags for data count.
    data: Job = field(default_factory=lambda: Job(""))


def _check_flags(request: Export, out: Path) -> None:
    if request.format == "safetensors":
        if given := [n for n in ("backbone_only", "int8", "cfg_options") if getattr(request, n)]:
            raise InputError(f"--{given[0].replace('_', '-')} applies only to --format onnx.")
        if out.is_file() or out.suffix.lower() in (".onnx", ".safetensors", ".pth"):
            raise InputError(f"For safetensors --out must name a folder, and is {out}.")
    elif out.suffix.lower() != ".onnx":
        raise InputError(
            f"--out must end in .onnx, and is {out}. For a folder, add --format safetensors."
        )
    names_data = request.data != Job("")
    if (request.int8 or names_data) and not (request.int8 and request.data.data_root):
        raise InputError(
            "--int8 and --data-root DIR go together: DIR has the images to calibrate on."
        )
    if request.max_loss is not None and not request.int8:
        raise InputError("--max-loss applies only to --int8.")


def export(request: Export) -> None:
    choose_device(request.device or "cpu")
    sharing = request.format == "safetensors"
    out = request.out or Path("outputs", "model" if sharing else "model.onnx")
    _check_flags(request, out)
    saved = SavedModel.read(request.checkpoint)
    saved.checkpoint.extras, inputs = {}, [saved.checkpoint.path]
    if sharing:
        with Output(out, SHARED_FILES, inputs, edited=True) as output:
            share(saved, request.config, output)
        return
    from .ship import ship  # Only this needs the onnx extra.

    with Output(out.parent, [out.name], inputs) as output:
        output.write_bytes(out.name, content := ship(saved, request))
    say(f"Wrote {out} ({len(content) / 1e6:.0f} MB).")
