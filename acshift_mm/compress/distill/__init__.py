"""Starting weights for backbones that no ResNet checkpoint fits."""

import shlex
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch
from mmengine.device import get_device
from mmengine.dist import barrier, get_world_size

from ...backbones.family import architecture
from ...backbones.presets import build_backbone
from ...backbones.skeleton import ResNetSkeleton
from ...checkpoint.rescale import to_scale, typical_length
from ...compat.glibc_memory import keep_freed_memory
from ...data.crops import Crops, split_images
from ...engine.console import shorten_console
from ...engine.device import choose_device
from ...engine.ranks import check_launcher, join_ranks
from ...engine.work_dir import WorkDir
from ...errors import InputError
from ...messages import say
from ...saved.model import SavedModel
from ...saved.record import Record
from ...tree import Settings, map_texts
from ...urls import without_secrets
from .descent import runner_for
from .fit import can_fit, fit, transplant
from .model import Distiller
from .settings import Distillation
from .teacher import Teacher, load_teacher

__all__ = ["Distillation", "distill"]

_MEASURED_CROPS, _NORM_CROPS, _LARGEST_FITTED, _BATCH = 128, 1024, 128, 32


def _record(settings: Distillation, teacher: Teacher, images: int) -> Record:
    how: Settings = dict(teacher=settings.teacher_source(), images=images, ranks=get_world_size())
    how |= {name: getattr(settings, name) for name in ("steps", "batch_size", "size", "lr", "seed")}
    how["last_size"] = settings.size_at(settings.steps)
    how |= dict(amp=settings.amp, data_root=str(settings.data_root), progress=[])
    return Record(
        backbone=dict(settings.student(), base_channels=teacher.base_channels),
        preprocessing=teacher.preprocessing,
        distillation=map_texts(how, without_secrets),
    )


def _earlier_record(last: SavedModel, record: Record) -> Record:
    """Return the record of the run to resume, and refuse one that had other settings."""
    earlier, path = replace(last.record, backbone=last.backbone()), last.source
    if not earlier.distillation:
        raise InputError(f"{path} is not from a distillation. Choose another --work-dir.")
    then, now = (
        dict(map_texts(made.distillation, without_secrets), backbone=architecture(made.backbone))
        for made in (earlier, record)
    )
    for name in sorted(now.keys() - {"progress", "data_root", "amp", "last_size"}):
        if then[name] != now[name]:
            raise InputError(
                f"{path} was made with {name}={then[name]}, and this run has {now[name]}. Resume "
                "with the same, or choose another --work-dir."
            )
    return earlier


def _student(record: Record, teacher: Teacher) -> ResNetSkeleton:
    student = build_backbone(dict(record.backbone, frozen_stages=0))
    student.init_weights()
    transplant(student, teacher)
    # Through the state dict, which tells the backbone that its frozen stem is not random.
    student.load_state_dict(student.state_dict())
    to_scale(student, 1)
    teacher.net.to(get_device(), memory_format=torch.channels_last)
    return student.to(get_device())


def _batches(crops: Crops, count: int, settings: Distillation, step: int) -> Iterator[torch.Tensor]:
    """Return batches at the step's crop size, with as many pixels as ``count`` initial crops."""
    batch, crops = settings.count_at(step, _BATCH), crops.resized(settings.size_at(step))
    return crops.batches(count // _BATCH * batch, get_device(), batch)


def distill(settings: Distillation) -> Path:
    """Run the distillation, and return the path of the student's weights."""
    choose_device(settings.device, settings.launcher, settings.amp)
    check_launcher(settings.launcher)
    join_ranks(settings.launcher, {})
    shorten_console()
    with WorkDir(settings.folder()) as work_dir:
        return _distill(settings, work_dir)


def _distill(settings: Distillation, work_dir: WorkDir) -> Path:
    started, result = time.perf_counter(), work_dir.path / "backbone.pth"
    learned, held_out = split_images(settings.data_root)
    found = result if result.exists() else work_dir.last_checkpoint()
    if found and not settings.resume:
        raise InputError(f"{found} exists. Add --resume, or choose another --work-dir.")
    teacher = load_teacher(settings.teacher_source())
    last = SavedModel.read(found) if found else None
    record = _record(settings, teacher, len(learned) + len(held_out))
    record = _earlier_record(last, record) if last else record
    if found == result:
        say(f"{result} is finished already.")
        return result
    work_dir.record, work_dir.continues = record, bool(last)
    # A stored run without a last size ends at the size that it began with.
    settings = replace(settings, last_size=record.distillation.get("last_size", settings.size))

    torch.manual_seed(settings.seed)
    model = Distiller(_student(record, teacher), teacher)
    if not settings.steps and not can_fit(model.backbone):
        raise InputError(f"{settings.backbone} has no fit in closed form: give --steps above 0.")
    crops = Crops(learned, settings.size, settings.seed, teacher.preprocessing)
    measured = Crops(held_out, settings.size, 0, teacher.preprocessing)
    progress = record.distillation["progress"]
    started -= progress[-1]["seconds"] if progress else 0

    def report(step: int) -> None:
        if step:
            count = _NORM_CROPS if step >= settings.steps else _MEASURED_CROPS
            model.settle_norms(_batches(crops, count, settings, step))
        errors = model.errors(_batches(measured, _MEASURED_CROPS, settings, step))
        errors = [round(error, 4) for error in errors]
        seconds = round(time.perf_counter() - started)
        progress.append(dict(step=step, seconds=seconds, errors=errors))
        stages = "  ".join(f"stage {n}: {error:.3f}" for n, error in enumerate(errors, 1))
        after = f"step {step}" if step else "the fit"
        say(f"Held-out error after {after}, at {settings.size_at(step)} px:  {stages}")

    say(f"Learning from {len(learned)} images, and measuring on {len(held_out)} others.")
    if not can_fit(model.backbone):
        say(
            f"Note: {settings.backbone} has no fit in closed form, so it needs a GPU's budget of "
            "--steps. Its weights are of little use until each stage's error is well below 1."
        )
    elif not last:
        fit(model.backbone, teacher, crops.resized(min(settings.size, _LARGEST_FITTED)), say)
        report(0)
    if settings.steps:
        keep_freed_memory()  # Not for the fit, whose tensors are large and differ in size.
        runner_for(model, crops, settings, report, work_dir, last).train()
    # Norms hide a filter's length and optimisers do not. So the teacher's learning rates fit.
    to_scale(model.backbone, typical_length(teacher.net))
    work_dir.save_checkpoint(result, model.backbone.state_dict())
    barrier()
    flags = ["--backbone", settings.backbone, "--backbone-weights", str(result)]
    if settings.cfg_options:
        flags += ["--cfg-options", *(f"{key}={v}" for key, v in settings.cfg_options.items())]
    say(f"Saved. Train from it with {shlex.join(flags)}")
    return result
