"""Our checkpoints: what they record, finding the last one, and loading a whole model."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from mmengine.config import Config
from torch import Tensor, nn

from ..errors import InputError, some
from ..version import __version__
from ..weights.match import check_meaning, describe_misfits, misfits
from ..weights.read import FORMAT_VERSION, record_of
from .configs import backbone_owner
from .preprocessing import input_of

# What an adaptive layer adds to a convolution. It starts so that the convolution's output is kept.
_ADAPTIVE_PART = re.compile(r"conv\d\.(self_weight|global_|gate_|logits|gain|input_scale)")


def plain(value: Any) -> Any:
    """``value`` in the types that ``weights_only=True`` loads. Other objects become None."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if value is None or isinstance(value, Tensor | str | int | float):
        return value
    if isinstance(value, Mapping):
        # A MultiStepLR's milestones are a Counter, which it only asks for keys that it holds.
        items = value.items() if not isinstance(value, Counter) else sorted(value.items())
        return {plain(key): plain(item) for key, item in items}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(plain, value))
    return str(value) if isinstance(value, PurePath) else None


def make_record(
    cfg: Config, task: str, classes: Sequence[str], start: str | None
) -> dict[str, Any]:
    """All that is needed to use the checkpoint without the files that made it."""
    record = dict(
        format_version=FORMAT_VERSION,
        version=__version__,
        task=task,
        backbone=backbone_owner(cfg).backbone,
        classes=list(classes),
        starting_weights=start,
        preprocessing=input_of(cfg),
        config=cfg.to_dict(),
    )
    return plain(record)


def refuse_starting_weights(record: dict[str, Any], source: str) -> None:
    """For what needs a trained model, and is given what ``distill`` wrote."""
    if "distillation" in record:
        raise InputError(
            f"{source} holds a backbone's starting weights, not a trained model. Train from them "
            "with --backbone-weights."
        )


def classes_of(checkpoint: dict[str, Any]) -> list[str] | None:
    meta = checkpoint["meta"]
    classes = record_of(checkpoint).get("classes") or meta.get("CLASSES")
    classes = classes or (meta.get("dataset_meta") or {}).get("classes")
    return [classes] if isinstance(classes, str) else list(classes) if classes else None


def last_checkpoint(work_dir: Path) -> Path | None:
    """What ``last_checkpoint`` names or, where a kill left it empty or stale, the latest step."""
    pointer = work_dir / "last_checkpoint"
    if pointer.is_file():
        named = Path(pointer.read_text().strip())
        for path in (work_dir / named.name, named):
            if path.is_file():
                return path
    steps = {
        int(match[1]): path
        for path in work_dir.glob("*.pth")
        if (match := re.fullmatch(r"(?:epoch|iter)_(\d+)\.pth", path.name))
    }
    return steps[max(steps)] if steps else None


def backbone_in(model: nn.Module) -> Any:
    return next(part for name, part in model.named_modules() if name.split(".")[-1] == "backbone")


def load_model(
    model: nn.Module, backbone: nn.Module, checkpoint: dict[str, Any], source: str, whole: bool
) -> str:
    """Load a model's checkpoint, and return a report.

    The backbone must fit, though a ResNet's weights fit an ACNet. The other parts must fit where
    ``whole`` is set, and otherwise start fresh, as a head for other classes has to.
    """
    check_meaning(backbone, checkpoint, source)
    state, own = dict(checkpoint["state_dict"]), model.state_dict()
    if "fc.weight" in state and "head.fc.weight" in own:  # torchvision's and timm's classifiers.
        state = {
            f"{'head' if k.startswith('fc.') else 'backbone'}.{k}": v for k, v in state.items()
        }
    prefix = next(f"{name}." for name, module in model.named_modules() if module is backbone)

    def counts(key: str) -> bool:
        return whole or key.startswith(prefix)

    def may_be_new(key: str) -> bool:
        return bool(_ADAPTIVE_PART.search(key)) or key.endswith("num_batches_tracked")

    wrong = misfits(state, own)
    problems = [describe_misfits(bad, state, own)] if (bad := list(filter(counts, wrong))) else []
    before = {key: value.clone() for key, value in own.items() if key not in state}
    extra = [key for key in state if key not in own and not key.endswith("num_batches_tracked")]
    if not problems:
        model.load_state_dict({k: v for k, v in state.items() if k not in wrong}, strict=False)
        # Some of mmdet's modules rename older checkpoints' keys as they load.
        before = {key: value for key, value in before.items() if value.equal(own[key])}
    if missing := [key for key in before if counts(key) and not may_be_new(key)]:
        problems.append(f"it lacks {some(missing, 2)}")
    if foreign := [key for key in extra if key.startswith(prefix)]:
        problems.append(f"the model has no {some(foreign, 2)}")
    if problems:
        raise InputError(
            f"{source} does not fit this model: {'; '.join(problems)}. Use the config and the "
            "classes that it was trained with. For a backbone's weights, use --backbone-weights."
        )
    fresh = [key for key in [*wrong, *before] if not key.endswith("num_batches_tracked")]
    return (
        f"Loaded {len(state) - len(wrong) - len(extra)} tensors from {source}."
        + (f" New: {some(fresh, 3)}." if fresh else "")
        + (f" Not needed: {some(extra, 3)}." if extra else "")
    )
