"""Run a checkpoint on images, with the settings that it carries."""

from dataclasses import replace

from mmengine.config import Config

from ..errors import InputError
from ..runs.configs import load_config
from ..runs.images import list_images
from ..runs.inference import Inference, pipeline_of
from ..runs.stored_config import check_types, follow_checkpoint
from ..tasks import get_task, refuse_flags, task_name
from ..weights.read import read_checkpoint, record_of


def infer(request: Inference) -> None:
    request = replace(request, images=list_images(request.images))
    checkpoint = read_checkpoint(request.checkpoint)
    record = record_of(checkpoint)
    if request.config:
        cfg = load_config(request.config)
        cfg.update(load_from=request.checkpoint, resume=False)
        follow_checkpoint(cfg, record, exactly=True)
    elif "config" in record:
        cfg = Config(record["config"])
        check_types(cfg.model, request.checkpoint)
        if cfg.get("test_dataloader") or cfg.get("val_dataloader"):
            check_types(pipeline_of(cfg), request.checkpoint)
    else:
        raise InputError(
            f"{request.checkpoint} was not saved by acshift-mm, so it does not say which model it "
            "is. Name its config with --config."
        )
    refuse_flags(task_name(cfg), request, ("score_thr", "gallery", "top_k"))
    get_task(task_name(cfg)).infer(cfg, checkpoint, request)
