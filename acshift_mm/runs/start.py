"""A backbone's starting weights, and the settings that have to follow them."""

from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..backbones.arguments import pretrained_entry, refuse_frozen_random
from ..backbones.presets import type_name
from ..errors import InputError
from ..registry import ADAPTED, BACKBONES
from ..weights.match import backbone_state
from ..weights.read import read_checkpoint, record_of
from .configs import backbone_owner
from .preprocessing import CAFFE, RGB, input_of, set_input

RESNETS = ("ResNet", "ResNetV1d", "ResNeXt", ADAPTED, *BACKBONES)


def weights_of(backbone: Any) -> str | None:
    entry = pretrained_entry(backbone.get("init_cfg"))
    return entry["checkpoint"] if entry else backbone.get("pretrained")


def wanted_input(source: str, current: Any) -> dict[str, Any] | None:
    """The preprocessing that ``source`` was trained with, or None where ``current`` fits it."""
    if source.startswith("torchvision://"):
        return RGB
    if source.startswith(("open-mmlab://", "openmmlab://")):
        return CAFFE if "caffe" in source or "detectron" in source else RGB
    checkpoint = read_checkpoint(source)
    if recorded := record_of(checkpoint).get("preprocessing"):
        return recorded
    # Other files do not say, but the first norm does: pixels that are not divided by their spread
    # give it 3,000 times the variance. Caffe-era files have that variance folded away, to 1.
    state = backbone_state(checkpoint["state_dict"], None, source)
    if "conv1.weight" in state and "bn1.running_var" in state:
        variance = state["bn1.running_var"].float()
        gain = variance / state["conv1.weight"].float().flatten(1).square().sum(1)
        if bool((variance - 1).abs().max() < 1e-3):
            return CAFFE if "caffe" in Path(source).name.lower() else None
        raw_pixels = bool(gain.nanmedian() > 100)
        if raw_pixels != (max(current.get("std") or [1]) < 2):
            return CAFFE if raw_pixels else RGB
        return None
    return RGB if source.startswith("hf://timm/") else None


def _set(holder: Any, prefix: str, values: dict[str, Any]) -> list[str]:
    changed = {key: value for key, value in values.items() if holder.get(key) != value}
    holder.update(changed)
    return [f"{prefix}.{key} = {value!r}" for key, value in changed.items()]


def set_weights(cfg: Config, source: str | None) -> list[str]:
    """Start the backbone from ``source``, or from nothing. Returns what that changed."""
    backbone = backbone_owner(cfg).backbone
    backbone.pop("pretrained", None)
    if source is None or source.lower() == "none":
        changes = _set(backbone, "backbone", dict(init_cfg=None))
        values: dict[str, Any] = dict(frozen_stages=-1, norm_eval=False)
        if not (backbone.get("norm_cfg") or {}).get("requires_grad", True):
            values["norm_cfg"] = {**backbone.norm_cfg, "requires_grad": True}
        unfrozen = _set(backbone, "backbone", values)
        return changes + [f"{change} (random weights cannot be frozen)" for change in unfrozen]
    changes = _set(backbone, "backbone", dict(init_cfg=dict(type="Pretrained", checkpoint=source)))
    if (current := input_of(cfg)) and (wanted := wanted_input(source, current)):
        changes += set_input(cfg, wanted)
        style = "caffe" if wanted["std"] == CAFFE["std"] else "pytorch"
        if backbone.get("style", "pytorch") != style:
            changes.append(
                f"Note: such weights usually have style={style!r}, and the config's style is kept. "
                f"To change it, add --cfg-options model.backbone.style={style}"
            )
    return changes


def check_start(cfg: Config, norm_eval_default: bool) -> None:
    """Refuse frozen norms over random weights, before any data is read."""
    backbone = backbone_owner(cfg).backbone
    if type_name(backbone) not in RESNETS or cfg.get("load_from") or cfg.model.get("init_cfg"):
        return
    if source := weights_of(backbone):
        if "://" not in str(source) and not Path(source).expanduser().is_file():
            raise InputError(f"There is no checkpoint file at {source}.")
        return
    refuse_frozen_random(
        backbone.get("frozen_stages", -1),
        backbone.get("norm_eval", norm_eval_default),
        backbone.get("norm_cfg") or dict(type="BN"),
    )
