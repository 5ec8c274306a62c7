"""Static int8 by ONNX Runtime's quantiser.

Weights get 7 bits: with 8, sums overflow on x86 without VNNI, and a file may be run anywhere. What
their rounding adds to a channel on average is taken out of its bias (Nagel et al. 2019), which
wins back the lost bit.
"""

from collections.abc import Collection, Sequence
from copy import deepcopy
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static
from torch import Tensor

from ..messages import without_logging
from .graph import drop_unused_weights
from .runtime import INPUT, OnnxNetwork

_LAYERS = ["Conv", "Gemm"]
_OPERATORS = [*_LAYERS, "Add", "Relu", "MaxPool", "AveragePool"]
# ACNet's global branch and gates, and group norms. They cost little in float32.
_LEFT_ALONE = ("global_", "gate_", "gn")
# The quantiser's steps on each side of zero. A dead filter gets a least range, or else its bias
# would overflow int32.
_STEPS, _LEAST_RANGE = 64, 1e-3
_EVERY = 4  # Means need fewer images than ranges do.


class _Inputs(CalibrationDataReader):
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        self.left = iter(inputs)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(({INPUT: x.contiguous().numpy()} for x in self.left), None)


def _is_chosen(node: onnx.NodeProto, modules: Collection[str] | None) -> bool:
    names = node.name.partition("/")[0].split(".")
    within = modules is None or any(name in modules for name in names)
    return within and not any(name.startswith(_LEFT_ALONE) for name in names)


def _input_means(
    model: onnx.ModelProto, layers: Sequence[onnx.NodeProto], inputs: Sequence[Tensor]
) -> list[np.ndarray]:
    probe = deepcopy(model)
    graph = probe.graph
    del graph.output[:]
    for layer in layers:
        mean, axes = f"{layer.name}/mean", [0, 2, 3] if layer.op_type == "Conv" else [0]
        graph.node.append(helper.make_node("Constant", [], [f"{mean}_axes"], value_ints=axes))
        operands = [layer.input[0], f"{mean}_axes"]
        graph.node.append(helper.make_node("ReduceMean", operands, [mean], keepdims=0))
        graph.output.append(helper.make_tensor_value_info(mean, onnx.TensorProto.FLOAT, None))
    runs = map(OnnxNetwork(probe.SerializeToString()).run, inputs)
    return [np.mean([each.numpy() for each in means], 0) for means in zip(*runs, strict=True)]


def _rounded(weight: np.ndarray) -> np.ndarray:
    rows = weight.reshape(len(weight), -1)
    step = np.maximum(np.abs(rows).max(1, keepdims=True), _LEAST_RANGE / 2) / _STEPS
    return ((rows / step).round() * step).reshape(weight.shape)


def _correct_biases(
    model: onnx.ModelProto, nodes: Sequence[onnx.NodeProto], inputs: Sequence[Tensor]
) -> None:
    """Offset the weights' rounding in a new bias per layer, as levels share a head's weights."""
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    layers = [n for n in nodes if n.op_type in _LAYERS and all(i in stored for i in n.input[1:])]
    for layer, mean in zip(layers, _input_means(model, layers, inputs), strict=True):
        weight, *bias = (numpy_helper.to_array(stored[name]) for name in layer.input[1:])
        lost = (weight - _rounded(weight)).reshape(*weight.shape[:2], -1).sum(2)
        groups = mean.reshape(-1, weight.shape[1], 1)
        shift = (lost.reshape(len(groups), -1, weight.shape[1]) @ groups).ravel()
        corrected = numpy_helper.from_array(sum(bias, shift), f"{layer.name}/bias")
        model.graph.initializer.append(corrected)
        layer.input[2:] = [corrected.name]
    drop_unused_weights(model.graph)


def quantize(
    source: Path, target: Path, modules: Collection[str] | None, inputs: Sequence[Tensor]
) -> None:
    """Write an int8 copy of ``source``. Quantise the layers in ``modules``, or all for None."""
    model = onnx.load(source)
    notes = {entry.key: entry.value for entry in model.metadata_props}
    nodes = [node for node in model.graph.node if _is_chosen(node, modules)]
    _correct_biases(model, nodes, inputs[::_EVERY])
    with without_logging():  # It asks for the folding that has been done.
        quantize_static(
            model,
            target,
            _Inputs(inputs),
            op_types_to_quantize=_OPERATORS,
            nodes_to_quantize=[node.name for node in nodes],
            per_channel=True,
            reduce_range=True,
            activation_type=QuantType.QUInt8,
            # A range is the mean of the images' ranges, so that one outlier does not stretch it.
            extra_options=dict(CalibMovingAverage=True, MinimumRealRange=_LEAST_RANGE),
        )
    # It adds an entry that is not JSON.
    helper.set_model_props(quantized := onnx.load(target), notes)
    onnx.save(quantized, target)
