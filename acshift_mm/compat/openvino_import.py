"""Importing OpenVINO also imports its model converter, which reports that to a web service.

We read ONNX files directly, so the converter is left out. Delete this when it no longer reports.
"""

import sys
from importlib import import_module
from types import ModuleType

_CONVERTER = "openvino.tools.ovc"


def import_openvino() -> ModuleType:
    if "openvino" in sys.modules:
        return sys.modules["openvino"]
    sys.modules[_CONVERTER] = None  # type: ignore[assignment]
    try:
        return import_module("openvino")
    finally:
        del sys.modules[_CONVERTER]
