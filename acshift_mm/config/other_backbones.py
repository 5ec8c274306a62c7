"""Put one of our ResNets in the place of a backbone that is no ResNet, such as Swin or CSPNeXt."""

from collections.abc import Sequence
from itertools import pairwise

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..backbones.family import describe, type_name
from ..errors import InputError, format_list
from ..tree import Settings
from . import dry_run
from .channels import fit_to_maps
from .dry_run import FeatureMap
from .editor import ConfigEditor
from .library import library_defaults
from .loading import backbone_owner

_STRIDES = (4, 8, 16, 32)
# Additions to a backbone, which a user would not expect to go with it.
ADDITIONS = ("dcn", "plugins")
_KEPT = ("in_channels", "with_cp")


def refuse_settings(names: Sequence[str], new: Settings) -> None:
    """Refuse ``names``, if any: settings of the old backbone that ``new`` has no place for."""
    if names:
        options = " ".join(f"model.backbone.{name}=None" for name in names)
        raise InputError(
            f"The backbone's {' and '.join(names)} cannot carry over to {describe(new)}. To go on "
            f"without, add --cfg-options {options}"
        )


def _stages(name: str, maps: Sequence[FeatureMap]) -> Settings:
    """Return the arguments with which a ResNet gives maps of these strides."""
    strides = [each.stride for each in maps]
    if strides[-2:] == [32, 64]:  # The neck's adapter adds the last.
        strides.pop()
    if strides == [None]:
        return dict(out_indices=(3,))
    if strides == [stride for stride in _STRIDES if stride in strides] and strides[-1] in (16, 32):
        indices = tuple(_STRIDES.index(stride) for stride in strides if stride)
        three = dict(num_stages=3, strides=(1, 2, 2), dilations=(1, 1, 1))
        return dict(three if strides[-1] == 16 else {}, out_indices=indices)
    steps = [after / before for before, after in pairwise(filter(None, strides))]
    if len(steps) == 3 and strides[:2] == [4, 8] and set(steps) <= {1, 2}:
        # As in segmentation, a dilation makes up for each stride that is left out.
        pairs = zip(_STRIDES, strides, strict=True)
        dilations = tuple(full // (stride or full) for full, stride in pairs)
        return dict(strides=(1, *map(int, steps)), dilations=dilations, out_indices=(0, 1, 2, 3))
    raise InputError(
        f"{name} gives feature maps at the strides {strides}. A ResNet's four stages give one each "
        "at 4, 8, 16 and 32, and the deep ones are needed, so it cannot stand in."
    )


def _training(settings: Settings, backbone: nn.Module) -> Settings:
    """Return the old backbone's freezing and norm settings. Without batch norms, defaults hold."""
    backbone.train()
    chosen: Settings = dict(frozen_stages=1 if settings.get("frozen_stages", -1) >= 0 else -1)
    if norms := [module for module in backbone.modules() if isinstance(module, _BatchNorm)]:
        chosen["norm_eval"] = not any(norm.training for norm in norms)
    if "Sync" in type_name(settings.get("norm_cfg") or {}):
        chosen["norm_cfg"] = dict(type=settings["norm_cfg"]["type"])
    return chosen


def _drop_optimizer_settings(editor: ConfigEditor, old_name: str, model: nn.Module) -> None:
    wrapper = editor.cfg.get("optim_wrapper") or {}
    by_layer = wrapper.get("paramwise_cfg") or {}
    if "Decay" in str(wrapper.get("constructor")) or "layer_decay_rate" in by_layer:
        why = f"it decayed the learning rate over {old_name}'s layers"
        editor.set(wrapper, "constructor", "DefaultOptimWrapperConstructor", why)
        editor.set(wrapper, "paramwise_cfg", None, why)
        return
    names, keys = [name for name, _ in model.named_parameters()], by_layer.get("custom_keys") or {}
    if unused := [key for key in keys if not any(key in name for name in names)]:
        for key in unused:
            del keys[key]
        editor.note(f"custom_keys dropped, as no layer has them now: {format_list(unused)}")


def replace_other(editor: ConfigEditor, new: Settings) -> None:
    """Replace a backbone that is no ResNet by ``new``, leaving it without starting weights."""
    cfg, old = editor.cfg, editor.backbone
    owner, name = backbone_owner(cfg), type_name(old)
    refuse_settings([key for key in ADDITIONS if old.get(key)], new)
    # What the user typed is meant for the new backbone.
    built = dry_run.build(cfg, editor.backbone_in_file, name)
    kept = {key: old[key] for key in _KEPT if isinstance(old.get(key), int)}
    image_channels = kept.get("in_channels", 3)
    before = dry_run.backbone_maps(built, image_channels)
    defaults = dict(norm_eval=False) | library_defaults(cfg, new)
    chosen = defaults | _stages(name, before) | _training(old, built) | kept
    editor.replace(owner, "backbone", new | chosen)
    listed = ", ".join(f"{key}={editor.backbone[key]!r}" for key in chosen)
    editor.note(f"backbone: {name} -> {describe(editor.backbone)}, with {listed}")

    if before[0].stride is None:
        if owner.get("neck") or cfg.get("default_scope") != "mmpretrain":
            raise InputError(f"{name} gives a vector for each image, and a ResNet a feature map.")
        editor.set(owner, "neck", dict(type="GlobalAveragePooling"), f"{name} gave a vector")
    backbone = dry_run.build(cfg, editor.backbone, describe(new))
    fit_to_maps(editor, before, dry_run.backbone_maps(backbone, image_channels))
    model = dry_run.build(cfg, cfg.model, f"With {describe(new)} in place of {name}, the model")
    _drop_optimizer_settings(editor, name, model)
