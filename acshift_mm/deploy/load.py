"""A trained model, for Python programs."""

from pathlib import Path
from urllib.parse import urlparse

from ..compat import explained_imports
from ..config.follow import config_for
from ..engine.device import available_device
from ..errors import InputError
from ..saved.model import SavedModel
from ..tree import Settings
from .predictor import Predictor
from .tasks import deployed


def open_model(source: str | Path) -> SavedModel:
    """Read a checkpoint, a shared folder or an ONNX file, without what only resuming needs."""
    name = urlparse(str(source)).path if "://" in str(source) else str(source)
    if name.lower().endswith(".onnx"):
        from .onnx_model import OnnxModel  # It needs the onnx extra.

        return OnnxModel(source)
    saved = SavedModel.read(source)
    saved.checkpoint.extras = {}  # The optimiser's state is twice the size of the model.
    return saved


def load(
    checkpoint: str | Path,
    config: str | Path | None = None,
    device: str | None = None,
    score_thr: float | None = None,
    cfg_options: Settings | None = None,
) -> Predictor:
    """Return a detector, a classifier or a re-ID model, ready to be called on images.

    Call it on a path, a Pillow image, or an H×W×3 array of uint8 in OpenCV's BGR (or pass
    ``channel_order="RGB"``). A list, a folder or an N×H×W×3 array gives a list of results.

    Args:
        checkpoint: A file, a shared folder, a URL, ``hf://OWNER/REPO`` or an ONNX file.
        config: For a checkpoint that another program saved, or with parts that are not on the safe
            list. It does not change the outputs of a model of ours.
        device: ``"cpu"``, ``"cuda"``, ``"cuda:N"`` or ``"mps"``. By default a CUDA GPU if there is
            one, and for an ONNX file the CPU.
        score_thr: A detector reports the objects that score above this. By default 0.3, or the
            model's own threshold if that is higher.
        cfg_options: Settings to change, under the dotted names that ``--cfg-options`` takes.

    Example:
        >>> model = load("detector.pth")
        >>> found = model("street.jpg")
        >>> names = [model.classes[label] for label in found.labels]
        >>> found.boxes.shape == (len(names), 4)
        True
    """
    if not 0 <= (score_thr or 0) <= 1:
        raise InputError(f"score_thr={score_thr} is not between 0 and 1.")
    with explained_imports():
        saved = open_model(checkpoint)
        cfg = config_for(saved, config, options=cfg_options)
        device = available_device(str(device) if device else saved.device)
        with saved.building():
            return deployed(cfg).predictor(cfg, saved, device, score_thr)
