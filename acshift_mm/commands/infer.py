"""Run a checkpoint on images, with the settings that it carries."""

from dataclasses import replace

from ..checkpoint.read import read_checkpoint
from ..config.stored import config_of
from ..data.image_files import list_images
from ..engine.device import choose_device
from ..engine.inference import Inference
from ..tasks import get_task, refuse_flags, task_name


def infer(request: Inference) -> None:
    choose_device(request.device)
    request = replace(request, images=list_images(request.images))
    checkpoint = read_checkpoint(request.checkpoint)
    checkpoint.extras = {}  # The optimiser's state is twice the size of the model.
    cfg = config_of(checkpoint, request.config)
    refuse_flags(task_name(cfg), request, ("score_thr", "gallery", "top_k"))
    get_task(task_name(cfg)).infer(cfg, checkpoint, request)
