"""One-line remedies for imports that fail.

mmengine and mmcv require ``opencv-python``, which needs libGL, and mmengine uses ``pkg_resources``
without requiring it. Delete each remedy when upstream's requirements change.
"""

from collections.abc import Iterator
from contextlib import contextmanager

HEADLESS_OPENCV = (
    "pip uninstall -y opencv-python && pip install --force-reinstall --no-deps "
    "opencv-python-headless"
)
_EXTRAS = {
    **dict.fromkeys(("mmengine", "mmcv", "mmdet", "mmpretrain"), "openmmlab"),
    **dict.fromkeys(("torchreid", "gdown", "tensorboard", "h5py"), "reid"),
    **dict.fromkeys(("onnx", "onnxruntime", "onnxscript"), "onnx"),
    "openvino": "openvino",
    "torch_geometric": "graph",
}


class SetupError(ImportError):
    """An import that failed for a known reason. The message is the remedy."""


def remedy(error: ImportError) -> str | None:
    if any(library in str(error) for library in ("libGL.so", "libglib", "libgthread", "libxcb")):
        return f"OpenCV needs libGL, which this machine lacks. Run: {HEADLESS_OPENCV}"
    if error.name == "pkg_resources":
        return 'mmengine needs pkg_resources. Run: pip install "setuptools<81"'
    if error.name == "av":  # Its extra would put mmcv-lite over a compiled mmcv.
        return "av is not installed, and videos need it. Run: pip install av"
    if error.name in _EXTRAS:
        extra = _EXTRAS[error.name]
        return f'{error.name} is not installed. In a clone, run: pip install ".[{extra}]"'
    return None


@contextmanager
def explained_imports() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        if message := remedy(error):
            raise SetupError(message) from error
        raise
