"""ONNX graphs of standard operators, with free image sizes and checked results."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from io import StringIO

import onnx
import onnxscript  # noqa: F401 (PyTorch's exporter needs it, and would fail later)
import torch
from mmengine.device import get_device
from torch import Tensor

from ..errors import InputError, first_line
from ..messages import without_logging
from .exportable import Exportable
from .runtime import INPUT, open_session

OPSET, TOLERANCE = 18, 1e-3
# Batch, height and width. The graph is traced at the first, and checked at all.
SIZES = ((2, 128, 96), (1, 224, 224), (3, 65, 97), (1, 32, 32))
# The tracer takes a side of 1 for a constant, and a detector's last map is 1/128 of its image.
_ONE_IMAGE_SIZES = ((1, 417, 289), (1, 224, 224), (1, 65, 97), (1, 160, 320))


def require_pytorch(version: str) -> None:
    if torch.__version__ < version:
        raise InputError(f"This needs PyTorch {version} or later, and finds {torch.__version__}.")


def _drawn_inputs(exportable: Exportable) -> list[Tensor]:
    sizes = SIZES if exportable.batched else _ONE_IMAGE_SIZES
    seeded = torch.Generator().manual_seed(0)
    return [torch.randn(n, exportable.channels, h, w, generator=seeded) for n, h, w in sizes]


@contextmanager
def _short_errors() -> Iterator[None]:
    """Replace the exporter's graph dump and page of advice with a one-line ``InputError``."""
    try:
        with without_logging(), redirect_stderr(StringIO()):
            yield
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise InputError(f"PyTorch cannot write this model as ONNX: {cause}") from error


def _name_by_module(graph: onnx.GraphProto) -> None:
    """Name nodes like ``backbone.conv1/Conv_7``, and drop the metadata: it has local paths."""
    for number, node in enumerate(graph.node):
        notes = {entry.key: entry.value for entry in node.metadata_props}
        scopes = json.loads(notes.get("pkg.torch.onnx.name_scopes", "[]").replace("'", '"'))
        node.name = f"{''.join(scopes[-2:-1])}/{node.op_type}_{number}"
        del node.metadata_props[:]
    del graph.metadata_props[:]


def _pool_in_place(graph: onnx.GraphProto) -> None:
    """Turn spatial means into pooling, which ONNX Runtime does without copying the map."""
    stored, read = {each.name: each for each in graph.initializer}, onnx.numpy_helper.to_array
    for number, node in reversed(list(enumerate(graph.node))):
        axes = stored.get(node.input[-1]) if node.op_type == "ReduceMean" else None
        keeps = all(each.i for each in node.attribute if each.name == "keepdims")
        if axes and read(axes).tolist() == [2, 3] and not keeps:
            pooled, make = f"{node.output[0]}_pooled", onnx.helper.make_node
            pool = make("GlobalAveragePool", node.input[:1], [pooled], f"{node.name}_pool")
            node.CopyFrom(make("Flatten", [pooled], node.output, node.name))
            graph.node.insert(number, pool)
    drop_unused_weights(graph)


def drop_unused_weights(graph: onnx.GraphProto) -> None:
    used = {name for node in graph.node for name in node.input}
    for number in reversed(range(len(graph.initializer))):
        if graph.initializer[number].name not in used:
            del graph.initializer[number]


@torch.no_grad()
def trace(exportable: Exportable) -> onnx.ModelProto:
    """Export the model to an ONNX graph in which the constants are still inputs."""
    require_pytorch("2.7" if exportable.batched else "2.8")
    free = ({0: "batch"} if exportable.batched else {}) | {2: "height", 3: "width"}
    with _short_errors():
        program = torch.onnx.export(
            exportable.traced(),
            (_drawn_inputs(exportable)[0], *exportable.constants.values()),
            input_names=[INPUT, *exportable.constants],
            output_names=exportable.outputs,
            dynamic_shapes=(free, *(None for _ in exportable.constants)),
            opset_version=OPSET,
            dynamo=True,
            custom_translation_table=dict(exportable.translations),
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    _name_by_module(model.graph)
    _pool_in_place(model.graph)
    for output in () if exportable.batched else model.graph.output:
        output.type.tensor_type.shape.dim[0].dim_param = "objects"
    return model


def freeze_constants(model: onnx.ModelProto, exportable: Exportable) -> onnx.ModelProto:
    del model.graph.input[1:]
    for name, value in exportable.constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(value.numpy(), name))
    return model


@torch.no_grad()
def _largest_error(model: onnx.ModelProto, exportable: Exportable) -> float:
    session = open_session(model.SerializeToString())

    def run(images: Tensor, constants: dict[str, Tensor]) -> tuple[Tensor, ...]:
        given = {name: x.cpu().numpy() for name, x in {INPUT: images, **constants}.items()}
        return tuple(map(torch.from_numpy, session.run(None, given)))

    exportable.model.to(get_device())
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # It has three digits.
        errors = [exportable.error(run, x.to(get_device())) for x in _drawn_inputs(exportable)]
    if not (measured := [error for error in errors if error is not None]):
        raise InputError("The model gives no output to check the file on. Nothing was written.")
    return float(torch.tensor(measured).max())


def checked_graph(exportable: Exportable) -> tuple[onnx.ModelProto, float]:
    """Return the checked graph and its largest relative error against the unfolded model."""
    model = trace(exportable)
    if not (error := _largest_error(model, exportable)) <= TOLERANCE:
        raise InputError(
            f"ONNX Runtime differs from PyTorch by {error:.2g}, and {TOLERANCE} is allowed. "
            "Nothing was written."
        )
    return freeze_constants(model, exportable), error
