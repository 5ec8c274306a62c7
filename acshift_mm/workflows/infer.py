"""Run a checkpoint on images, with the settings that it carries."""

from dataclasses import replace

from ..runs.images import list_images
from ..runs.inference import Inference
from ..runs.stored_config import config_of
from ..tasks import get_task, refuse_flags, task_name
from ..weights.read import read_checkpoint, record_of


def infer(request: Inference) -> None:
    request = replace(request, images=list_images(request.images))
    checkpoint = read_checkpoint(request.checkpoint)
    cfg = config_of(record_of(checkpoint), request.checkpoint, request.config)
    refuse_flags(task_name(cfg), request, ("score_thr", "gallery", "top_k"))
    get_task(task_name(cfg)).infer(cfg, checkpoint, request)
