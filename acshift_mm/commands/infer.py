"""Run a checkpoint on images and videos, with the settings that it carries."""

from dataclasses import replace

from ..data.image_files import list_images
from ..data.video import is_video
from ..engine.device import available_device, choose_device, device_for
from ..engine.inference import Inference
from ..tasks import get_task, refuse_flags, task_name
from .load import read_model


def infer(request: Inference) -> None:
    choose_device(device := available_device(device_for(request.checkpoint, request.device)))
    named = ([path] if is_video(path) else list_images([path]) for path in request.images)
    request = replace(request, images=list(dict.fromkeys(p for paths in named for p in paths)))
    cfg, checkpoint = read_model(request.checkpoint, request.config)
    refuse_flags(task_name(cfg), request, ("score_thr", "gallery", "top_k"))
    get_task(task_name(cfg)).infer(cfg, checkpoint, request, device)
