"""Settings that come out of a checkpoint: follow them, but let them name no code of their own."""

from mmengine.config import Config, ConfigDict
from mmengine.utils import get_object_from_string
from torch import nn

from ..backbones.adapt import AdaptiveCNN
from ..backbones.family import architecture, describe, family_of, type_name, weights_fit
from ..backbones.presets import build_backbone
from ..backbones.resnet import RESNET
from ..backbones.shrunk import is_within, set_widths, use_shifts, widths_of
from ..backbones.skeleton import ResNetSkeleton
from ..backbones.weights import load_backbone
from ..checkpoint.read import Checkpoint, Settings
from ..checkpoint.write import to_builtin_types
from ..errors import InputError
from .differences import differences
from .editor import ConfigEditor
from .loading import LIBRARIES, backbone_owner, dicts_in, load_config
from .preprocessing import preprocessing_of, set_preprocessing
from .swap import carries_over, drop_groups, replace_backbone

_SCOPES = ("mmdet", "mmpretrain", "mmengine", "mmcv")
_PACKAGES = (
    *(f"{name}.{part}." for name in LIBRARIES for part in ("models", "datasets", "evaluation")),
    *("mmengine.dataset.", "mmengine.runner.loops."),
    *("mmcv.cnn.", "mmcv.ops.", "mmcv.transforms.", "mmengine.model.", "torch.nn."),
    *("acshift_mm.backbones.", "acshift_mm.integrations."),
)


def record_of(task: str, cfg: Config, classes: list[str]) -> Settings:
    """All that is needed to use a checkpoint without the files that made it."""
    record = dict(
        task=task,
        backbone=backbone_owner(cfg).backbone,
        classes=list(classes),
        starting_weights=cfg.get("starting_weights"),
        preprocessing=preprocessing_of(cfg),
        config=cfg.to_dict(),
    )
    return to_builtin_types(record)


def check_types(node: object, source: str) -> None:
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


def pipeline_of(cfg: Config) -> list[ConfigDict]:
    """An OpenMMLab config's steps for a test image that has no labels."""
    loader = cfg.get("test_dataloader") or cfg.get("val_dataloader")
    if not (steps := next(filter(None, (node.get("pipeline") for node in dicts_in(loader))), None)):
        raise InputError(
            "The config has no pipeline in test_dataloader or val_dataloader, so it does not say "
            "how to prepare an image. Name one that does with --config."
        )
    return [step for step in steps if not type_name(step).endswith("Annotations")]


def _stored_widths(checkpoint: Checkpoint) -> dict[str, int]:
    return widths_of(checkpoint.record.get("config", {}).get("model", {}))


def follow_checkpoint(
    editor: ConfigEditor, checkpoint: Checkpoint, exactly: bool, resuming: bool = False
) -> None:
    """Use the backbone, shifts and preprocessing that a checkpoint of ours was trained with.

    ``exactly`` also takes what is frozen, which testing and resuming need and fine-tuning does not.
    """
    recorded, source = checkpoint.record.get("backbone"), checkpoint.source
    if recorded and (family := family_of(recorded)):
        check_types(recorded, source)
        trained, current = architecture(recorded), editor.backbone
        # A ResNet's checkpoint also fits a config's ACNet.
        fits = family is RESNET and carries_over(current) and weights_fit(current, recorded)
        if (resuming or not fits) and architecture(current) != trained:
            editor.note(f"{source} needs {describe(recorded)}: using that.")
            replace_backbone(editor, trained)
            for typed in differences(trained, architecture(editor.backbone)):
                if editor.is_typed(editor.backbone, typed.key):
                    raise InputError(
                        f"{source} needs {describe(recorded)}. Leave model.backbone.{typed.key} "
                        "out of --cfg-options."
                    )
        if "groups" in editor.backbone and "groups" not in recorded:
            drop_groups(editor, f"{source} has none")
        if exactly and architecture(editor.backbone) == trained:
            before = editor.backbone
            editor.replace(backbone_owner(editor.cfg), "backbone", recorded)
            for each in differences(before, editor.backbone) if resuming else ():
                if each.before is not None and not each.is_under("init_cfg", "type"):
                    editor.note(f"model.backbone.{each.key} = {each.now!r} (as in {source})")
    if recorded and type_name(recorded) == AdaptiveCNN.__name__:
        connection = recorded.get("connection", "dataset")
        replace_backbone(editor, dict(type=AdaptiveCNN.__name__, connection=connection))
    if (widths := _stored_widths(checkpoint)) and widths != widths_of(editor.cfg.model):
        editor.note(f"{source} has shifts in place of 3×3 convolutions: using its model.widths.")
        set_widths(editor.cfg.model, widths)
    set_preprocessing(editor, checkpoint.record.get("preprocessing", {}), f"as in {source}")


def config_of(checkpoint: Checkpoint, named: str | None) -> Config:
    """The config that a checkpoint holds, or else the one that the user has named for it."""
    checkpoint.refuse_starting_weights()
    if named:
        follow_checkpoint(editor := ConfigEditor(load_config(named)), checkpoint, exactly=True)
        return editor.cfg
    if "config" not in checkpoint.record:
        origin = "is from the first release" if checkpoint.onnx else "was not saved by acshift-mm"
        raise InputError(
            f"{checkpoint.source} {origin}, so it does not say which model it is. Name its config "
            "with --config."
        )
    cfg = Config(checkpoint.record["config"])
    check_types(cfg.model, checkpoint.source)
    if cfg.get("test_dataloader") or cfg.get("val_dataloader"):
        check_types(pipeline_of(cfg), checkpoint.source)
    return cfg


def stored_backbone(settings: Settings, checkpoint: Checkpoint) -> ResNetSkeleton:
    """The backbone of ``settings`` with the checkpoint's weights, in evaluation mode."""
    check_types(settings, checkpoint.source)
    backbone = build_backbone(dict(settings, init_cfg=None))
    widths = {k: v for k, v in _stored_widths(checkpoint).items() if is_within(k, "backbone")}
    use_shifts(nn.ModuleDict(dict(backbone=backbone)), widths)
    load_backbone(backbone, checkpoint)
    backbone.eval()
    return backbone
