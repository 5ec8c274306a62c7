"""A trained model, for Python programs."""

from pathlib import Path

from mmengine.config import Config

from ..checkpoint.onnx_file import read_runnable
from ..checkpoint.read import Checkpoint
from ..compat import explained_imports
from ..config.stored import config_of
from ..engine.device import available_device, device_for
from ..engine.predictor import Predictor
from ..errors import InputError
from ..tasks import get_task, task_name


def read_model(source: str, config: str | None) -> tuple[Config, Checkpoint]:
    checkpoint = read_runnable(source)
    checkpoint.extras = {}  # The optimiser's state is twice the size of the model.
    cfg = config_of(checkpoint, config)
    checkpoint.refuse_onnx_of_another_task(task_name(cfg))
    return cfg, checkpoint


def load(
    checkpoint: str | Path,
    config: str | Path | None = None,
    device: str | None = None,
    score_thr: float = 0.3,
) -> Predictor:
    """A detector, a classifier or a re-ID model, ready to be called on images.

    Call it on a path, a Pillow image, or an H×W×3 array of uint8 in OpenCV's BGR (or pass
    ``channel_order="RGB"``). A list, a folder or an N×H×W×3 array gives a list of results.

    Args:
        checkpoint: A file, a shared folder, a URL, ``hf://OWNER/REPO`` or an ONNX file.
        config: For a checkpoint that another program saved, or with custom modules.
        device: ``"cpu"``, ``"cuda"``, ``"cuda:N"`` or ``"mps"``. By default a CUDA GPU if there is
            one, and for an ONNX file the CPU.
        score_thr: A detector reports the objects that score above this.

    Example:
        >>> model = load("detector.pth")
        >>> found = model("street.jpg")
        >>> names = [model.classes[label] for label in found.labels]
        >>> found.boxes.shape == (len(names), 4)
        True
    """
    if not 0 <= score_thr <= 1:
        raise InputError(f"score_thr={score_thr} is not between 0 and 1.")
    device = available_device(device_for(str(checkpoint), device and str(device)))
    with explained_imports():
        cfg, stored = read_model(str(checkpoint), str(config) if config else None)
        return get_task(task_name(cfg)).predictor(cfg, stored, device, score_thr)
