"""A trained model, for Python programs."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ..compat import explained_imports
from ..config.follow import config_for
from ..engine.device import available_device
from ..errors import InputError
from ..tree import Settings
from .inference import naming_from
from .opening import open_model
from .predictor import Predictor
from .tasks import deployed, kind_of

if TYPE_CHECKING:
    from .detection.predictor import Detector


def load(
    checkpoint: str | Path,
    config: str | Path | None = None,
    device: str | None = None,
    score_thr: float | None = None,
    cfg_options: Settings | None = None,
    *,
    reid: str | Path | None = None,
    gallery: str | Path | None = None,
    max_distance: float | None = None,
    reid_classes: Sequence[str] = (),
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
        reid: A re-ID model, with which a detector's results get ``names`` and ``distances``.
        gallery: For ``reid``: a folder with one folder of photos for each known person.
        max_distance: Whoever is no nearer to a photo stays unnamed. By default it is the model's.
        reid_classes: The detector's classes to name. By default its people, or its only class.

    Example:
        >>> model = load("detector.pth")
        >>> found = model("street.jpg")
        >>> names = [model.classes[label] for label in found.labels]
        >>> found.boxes.shape == (len(names), 4)
        True
    """
    if not 0 <= (score_thr or 0) <= 1:
        raise InputError(f"score_thr={score_thr} is not between 0 and 1.")
    naming = naming_from(reid, [Path(gallery)] if gallery else [], max_distance, reid_classes)
    asked = str(device) if device else None
    with explained_imports():
        saved = open_model(checkpoint)
        cfg = config_for(saved, config, options=cfg_options)
        if naming and kind_of(cfg) != "detection":
            raise InputError(f"reid= needs a detector, and {checkpoint} is for {kind_of(cfg)}.")
        device = available_device(asked or saved.device)
        with saved.building():
            model = deployed(cfg).predictor(cfg, saved, device, score_thr)
        if not naming:
            return model
        from .detection.naming import NamingDetector  # It needs mmdet.

        return NamingDetector(cast("Detector", model), naming, asked)
