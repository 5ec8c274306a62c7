"""ONNX Runtime's Linux builds report to Microsoft, unless a variable says no before the import.

Delete this when reporting is off by default.
"""

import os
import sys

_VARIABLE = "ORT_DISABLE_TELEMETRY"


def install() -> None:
    if _VARIABLE not in os.environ:
        os.environ[_VARIABLE] = "1"
        if runtime := sys.modules.get("onnxruntime"):
            runtime.disable_telemetry_events()
