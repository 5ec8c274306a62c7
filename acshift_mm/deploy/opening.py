"""Open a trained model for inference, whatever the file's format."""

from pathlib import Path
from urllib.parse import urlparse

import numpy as np

from ..config.follow import config_for
from ..engine.device import available_device
from ..errors import InputError
from ..saved.model import SavedModel
from .predictor import Predictor
from .tasks import deployed, kind_of


def open_model(source: str | Path) -> SavedModel:
    """Read a checkpoint, a shared folder or an ONNX file, without what only resuming needs."""
    name = urlparse(str(source)).path if "://" in str(source) else str(source)
    if name.lower().endswith(".onnx"):
        from .onnx_model import OnnxModel  # It needs the onnx extra.

        return OnnxModel(source)
    saved = SavedModel.read(source)
    saved.checkpoint.extras = {}  # The optimiser's state is twice the size of the model.
    return saved


def open_reid(source: str | Path, device: str | None) -> tuple[Predictor[np.ndarray], list[float]]:
    """Return a re-ID model, and the thresholds from its validation data, which may be none."""
    saved = open_model(source)
    if not saved.record.config or kind_of(cfg := config_for(saved, None)) != "reid":
        raise InputError(f"{source} is not a re-ID model that `train` or `export` has saved.")
    with saved.building():
        model = deployed(cfg).predictor(cfg, saved, available_device(device or saved.device), None)
    return model, saved.record.max_distances
