"""A detector as it would be shipped: in the files of ``export --whole-model`` and ``--int8``."""

from copy import deepcopy
from typing import NamedTuple

from mmdet.models import BaseDetector
from mmengine.model import BaseModel
from torch import Tensor

from ...config.plan import Plan
from ...deploy.detection.onnx_detector import OnnxDetector
from ...deploy.runtime import OnnxNetwork
from ...engine.ranks import on_first_rank
from ...errors import InputError
from ...messages import say
from .images import as_tested


class Files(NamedTuple):
    float32: bytes
    int8: bytes


class Shipper:
    """A maker of ONNX files, calibrated on the training images that ``export`` would take.

    Raises:
        InputError: The detector cannot be exported whole.
        ModuleNotFoundError: The onnx extra is not installed.
    """

    def __init__(self, plan: Plan, original: BaseDetector) -> None:
        from ...deploy.graph import require_pytorch

        require_pytorch("2.8")
        from ...deploy.detection.export import refuse_others
        from ...deploy.int8 import CALIBRATED

        refuse_others(plan.cfg.model)
        self._model = deepcopy(plan.cfg.model)
        batches = map(original.data_preprocessor, as_tested(plan.cfg, CALIBRATED))
        self._inputs: list[Tensor] = [batch["inputs"].cpu() for batch in batches]

    def _files(self, detector: BaseDetector) -> Files:
        from ...deploy.detection.export import WholeDetector
        from ...deploy.graph import freeze_constants, trace
        from ...deploy.int8 import in_int8

        whole = WholeDetector.of(deepcopy(detector), {}, {})
        model = freeze_constants(trace(whole), whole)
        return Files(model.SerializeToString(), in_int8(model, whole.quantized, self._inputs))

    def files(self, detector: BaseDetector, what: str) -> Files:
        say(f"Exporting {what}, and calibrating int8 on {len(self._inputs)} training images.")
        return on_first_rank(lambda: self._files(detector))

    def detector(self, file: bytes) -> BaseModel:
        return OnnxDetector(OnnxNetwork(file), self._model).eval()


def shipper_for(plan: Plan, original: BaseDetector) -> Shipper | None:
    """Return a shipper, or say why the detector has no ONNX file and return None."""
    try:
        return Shipper(plan, original)
    except (InputError, ModuleNotFoundError) as error:
        say(f"Not measured in ONNX Runtime or int8: {str(error).partition('. ')[0].rstrip('.')}.")
        return None
