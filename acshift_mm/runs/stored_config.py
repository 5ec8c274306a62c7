"""Settings that come out of a checkpoint: follow them, but let them name no code of their own."""

from typing import Any

from mmengine.config import Config
from mmengine.utils import get_object_from_string

from ..backbones.families import build_backbone
from ..backbones.presets import block_kind
from ..errors import InputError
from ..weights.match import load_backbone
from .checkpoints import refuse_starting_weights
from .configs import backbone_owner, dicts_in, load_config
from .inference import pipeline_of
from .preprocessing import set_input
from .swap import OURS, describe, identity, replace_backbone

_SCOPES = ("mmdet", "mmpretrain", "mmengine", "mmcv")
_PACKAGES = (
    *(f"{name}.models." for name in ("mmdet", "mmpretrain")),
    *(f"{name}.datasets." for name in ("mmdet", "mmpretrain")),
    *("mmcv.cnn.", "mmcv.ops.", "mmcv.transforms.", "mmengine.model.", "torch.nn."),
    "acshift_mm.backbones.",
)


def check_types(node: Any, source: Any) -> None:
    """mmengine imports and calls any dotted ``type``. Allow layers and transforms only."""
    for kind in (part.get(key) for part in dicts_in(node) for key in ("type", "base")):
        if not isinstance(kind, str) or "." not in kind or kind.rpartition(".")[0] in _SCOPES:
            continue
        known = kind.partition(".")[0] in (*_SCOPES, "torch", "acshift_mm")
        found = get_object_from_string(kind) if known else None
        if not (isinstance(found, type) and f"{found.__module__}.".startswith(_PACKAGES)):
            raise InputError(
                f"{source} names {kind}, which is not a layer or a transform of OpenMMLab's. If "
                "you trust it, pass the config that it was trained with."
            )


def follow_checkpoint(cfg: Config, record: dict[str, Any], exactly: bool) -> list[str]:
    """Use the backbone and the preprocessing that a checkpoint of ours was trained with.

    ``exactly`` also takes what is frozen, which testing and resuming need and fine-tuning does not.
    """
    owner, recorded = backbone_owner(cfg), record.get("backbone")
    changes: list[str] = []
    if not recorded:
        return changes
    if (kind := identity(recorded)["type"]) in (*OURS, "ResNet"):
        check_types(recorded, cfg.load_from)
        # A ResNet's checkpoint also fits a config's ACNet.
        needed = (
            not kind.startswith(("ResNet", "Plain")) or cfg.resume or block_kind(owner.backbone)
        )
        needed = needed or recorded.get("depth") != owner.backbone.get("depth")
        if needed and identity(recorded) != identity(owner.backbone):
            changes = replace_backbone(cfg, identity(recorded))
            changes[0] = f"{cfg.load_from} needs {describe(recorded)}: using that."
        if exactly and identity(recorded) == identity(owner.backbone):
            owner.backbone = recorded
    followed = set_input(cfg, record.get("preprocessing", {}))
    return changes + [f"{change}, as in {cfg.load_from}" for change in followed]


def config_of(record: dict[str, Any], source: str, named: str | None) -> Config:
    """The config that a checkpoint holds, or else the one that the user has named for it."""
    refuse_starting_weights(record, source)
    if named:
        cfg = load_config(named)
        cfg.update(load_from=source, resume=False)
        follow_checkpoint(cfg, record, exactly=True)
        return cfg
    if "config" not in record:
        raise InputError(
            f"{source} was not saved by acshift-mm, so it does not say which model it is. Name its "
            "config with --config."
        )
    cfg = Config(record["config"])
    check_types(cfg.model, source)
    if cfg.get("test_dataloader") or cfg.get("val_dataloader"):
        check_types(pipeline_of(cfg), source)
    return cfg


def stored_backbone(settings: dict[str, Any], source: str) -> Any:
    """The backbone of ``settings`` with the checkpoint's weights, in evaluation mode."""
    check_types(settings, source)
    backbone = build_backbone(dict(settings, init_cfg=None))
    load_backbone(backbone, source)
    backbone.eval()
    return backbone
