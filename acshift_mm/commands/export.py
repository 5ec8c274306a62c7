"""ONNX files with standard operators, free batch and image sizes, and checked results."""

import json
from copy import deepcopy
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import onnxscript  # noqa: F401 (PyTorch's exporter needs it, and would fail later)
import torch
from mmengine.device import get_device
from torch import Tensor, nn

from ..backbones.deploy import fold
from ..backbones.weights import backbone_in
from ..checkpoint.read import read_checkpoint
from ..config.loading import backbone_owner
from ..config.preprocessing import preprocessing_of
from ..config.stored import config_of, stored_backbone
from ..engine.device import choose_device
from ..errors import InputError
from ..files import atomic
from ..messages import say
from ..tasks import get_task, task_name

OPSET, TOLERANCE = 18, 1e-3
# Batch, height and width. The file is traced at the first, and checked at all.
_SIZES = ((2, 128, 96), (1, 224, 224), (3, 65, 97), (1, 32, 32))


def _tensors(output: Any) -> tuple[Tensor, ...]:
    return (output,) if isinstance(output, Tensor) else tuple(output)


def _largest_error(path: Path, model: nn.Module, inputs: list[Tensor]) -> float:
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    errors, model = [], model.to(get_device())
    for x in inputs:
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # It has three digits.
            outputs = [y.cpu() for y in _tensors(model(x.to(get_device())))]
        for array, expected in zip(session.run(None, {"images": x.numpy()}), outputs, strict=True):
            error = (torch.from_numpy(array) - expected).norm() / expected.norm().clamp(min=1e-12)
            errors.append(error if array.shape == expected.shape else torch.tensor(torch.inf))
    return float(torch.stack(errors).max())


@torch.no_grad()
def write_onnx(model: nn.Module, path: Path, output: str | None, notes: dict[str, Any]) -> float:
    """Returns the largest relative error against ``model``, whose norms are not folded.

    Without the name of its ``output``, the model is a backbone.
    """
    deployed = deepcopy(model).cpu()
    backbone: Any = backbone_in(deployed) if output else deployed
    fold(backbone)
    channels, seeded = next(backbone.parameters()).shape[1], torch.Generator().manual_seed(0)
    inputs = [torch.randn(n, channels, h, w, generator=seeded) for n, h, w in _SIZES]
    names = [output] if output else [f"stage{i + 1}" for i in sorted({*backbone.out_indices})]
    program: Any = torch.onnx.export(
        deployed,
        (inputs[0],),
        input_names=["images"],
        output_names=names,
        dynamic_shapes=({0: "batch", 2: "height", 3: "width"},),
        opset_version=OPSET,
        dynamo=True,
        verbose=False,
    )
    graph = program.model_proto
    for node in graph.graph.node:  # Stack traces, with the exporter's paths.
        del node.metadata_props[:]
    onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in notes.items()})
    with atomic(path) as partial:
        onnx.save(graph, partial, format="protobuf")
        if not (error := _largest_error(partial, model, inputs)) <= TOLERANCE:
            raise InputError(
                f"ONNX Runtime differs from PyTorch by {error:.2g}, and {TOLERANCE} is allowed. "
                "Nothing was written."
            )
    return error


def export(
    source: str, path: Path, backbone_only: bool, config: str | None, device: str | None = None
) -> None:
    choose_device(device or "cpu")
    if path.suffix.lower() != ".onnx":
        raise InputError(f"--out must end in .onnx, and is {path}.")
    if torch.__version__ < "2.6":
        raise InputError(f"export needs PyTorch 2.6 or later, and this is {torch.__version__}.")
    checkpoint = read_checkpoint(source)
    cfg = config_of(checkpoint, config)
    whole = get_task(task_name(cfg)).exportable(cfg, checkpoint)
    if whole and not backbone_only:
        model, output, notes = whole.model, whole.output, whole.preprocessing | whole.notes
    else:
        say("Exporting the backbone alone.")
        model = stored_backbone(backbone_owner(cfg).backbone, checkpoint)
        output, notes = None, preprocessing_of(cfg)
    if "bgr_to_rgb" in notes:
        notes["channel_order"] = "RGB" if notes.pop("bgr_to_rgb") else "BGR"
    error = write_onnx(model, path, output, notes)
    say(f"Wrote {path}. At {len(_SIZES)} sizes, ONNX Runtime is within {error:.1e} of PyTorch.")
