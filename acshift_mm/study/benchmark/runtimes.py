"""One contender's inference step, from the file that ``export`` would write for it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ...compat.openvino_import import import_openvino
from ...deploy.exportable import Exportable
from ...deploy.graph import freeze_constants, trace
from ...deploy.quantize import quantize
from ...deploy.runtime import OnnxNetwork
from ...engine.device import current_device
from .contenders import Contender
from .steps import build_detector, drawn_samples, settled_backbone

Network = Callable[[Tensor], tuple[Tensor, ...]]


def _exportable(contender: Contender, mask_rcnn: bool) -> Exportable:
    backbone = settled_backbone(contender)
    backbone.eval()
    if not mask_rcnn:
        return Exportable.of_backbone(backbone, {})
    from ...deploy.detection.export import WholeDetector

    return WholeDetector.of(build_detector(backbone, training=False), {}, {})


def write_file(contender: Contender, mask_rcnn: bool, folder: Path) -> Path:
    """Write one ONNX file for all sizes, or reuse it. An int8 one comes from its float32 twin."""
    if (path := folder / f"{str(contender).replace(':', '_')}.onnx").exists():
        return path
    exportable = _exportable(contender, mask_rcnn)
    if "int8" in contender.variants:
        exact = write_file(contender.without("int8"), mask_rcnn, folder)
        quantize(exact, path, exportable.quantized, [torch.randn(1, 3, 224, 224)])
    else:
        path.write_bytes(freeze_constants(trace(exportable), exportable).SerializeToString())
    return path


def _onnxruntime(path: Path) -> Network:
    return OnnxNetwork(path, current_device()).run


def _openvino(path: Path) -> Network:
    # It would choose bfloat16 where the CPU has that.
    settings = dict(INFERENCE_PRECISION_HINT="f32", INFERENCE_NUM_THREADS=torch.get_num_threads())
    request = import_openvino().Core().compile_model(path, "CPU", settings).create_infer_request()

    def run(images: Tensor) -> tuple[Tensor, ...]:
        arrays: list[np.ndarray] = request.infer(images.numpy(), True, True).values()
        return tuple(map(torch.from_numpy, arrays))

    return run


RUNTIMES = {"onnxruntime": _onnxruntime, "openvino": _openvino}


def _detect(network: Network, images: Tensor) -> None:
    """Detect in each image, and paste each mask into its box, as PyTorch's step does."""
    from ...deploy.detection.onnx_detector import to_instances

    for image, sample in zip(images, drawn_samples(images), strict=True):
        to_instances(network(image[None]), sample, 0.5)


def runtime_step(
    runtime: str, path: Path, shape: tuple[int, ...], mask_rcnn: bool
) -> Callable[[], object]:
    network, images = RUNTIMES[runtime](path), torch.randn(shape)
    return partial(_detect, network, images) if mask_rcnn else partial(network, images)
