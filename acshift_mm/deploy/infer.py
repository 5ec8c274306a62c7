"""Run a checkpoint on images and videos, with the settings that it carries."""

from dataclasses import replace
from pathlib import Path

from ..config.follow import config_for
from ..data.image_files import list_images
from ..data.video_names import is_video
from ..engine.device import available_device, choose_device
from ..errors import InputError
from ..tasks import refuse_flags
from .inference import Inference
from .opening import open_model
from .tasks import deployed, kind_of

_TASK_FLAGS = ("score_thr", "gallery", "top_k", "reid", "max_distance", "reid_classes")


def _images_in(path: Path, out_dir: Path) -> list[Path]:
    """List the images or the video at ``path``, except drawings in an ``out_dir`` below it."""
    found = [path] if is_video(path) else list_images([path])
    if path.resolve() in out_dir.resolve().parents:
        return [image for image in found if not image.resolve().is_relative_to(out_dir.resolve())]
    return found


def infer(request: Inference) -> None:
    named = (image for path in request.images for image in _images_in(path, request.out_dir))
    if not (images := list(dict.fromkeys(named))):
        raise InputError(f"There is no image outside --out-dir {request.out_dir}.")
    saved = open_model(request.checkpoint)
    choose_device(device := available_device(request.device or saved.device))
    task = deployed(cfg := config_for(saved, request.config, options=request.cfg_options))
    usual = Inference("", [], Path())
    given = {flag: getattr(request, flag) != getattr(usual, flag) for flag in _TASK_FLAGS}
    refuse_flags(kind_of(cfg), list(filter(given.get, given)), task.FLAGS)
    task.infer(cfg, saved, replace(request, images=images), device)
