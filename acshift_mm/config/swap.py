"""Put another backbone into a config, and keep everything that the config chose."""

from mmengine.config import Config

from ..backbones.acnet import ACNetResNet
from ..backbones.adapt import AdaptiveCNN
from ..backbones.arguments import unsupported
from ..backbones.family import (
    FAMILIES,
    architecture,
    block_kind,
    depth_of,
    describe,
    family_of,
    is_ours,
    is_wrapper,
    qualified_type,
    type_name,
    weights_fit,
)
from ..backbones.presets import ADAPTIVE, choice_name, default_weights, preset, random_start_note
from ..backbones.resnet import RESNET
from ..backbones.skeleton import expansion
from ..checkpoint.known_weights import RGB, at_other_depth, known_weights
from ..errors import InputError
from ..tree import Settings
from . import dry_run
from .channels import set_in_channels
from .editor import ConfigEditor
from .library import library_defaults, library_of
from .loading import add_custom_import, backbone_owner
from .other_backbones import ADDITIONS, refuse_settings, replace_other
from .preprocessing import preprocessing_of, set_preprocessing
from .starting_weights import set_weights, weights_of, whole_model_weights

# The libraries' ResNets, and the arguments that their names imply.
_LIBRARY_RESNETS: dict[str, Settings] = {
    "ResNet": {},
    "ResNeXt": {},
    "ResNet_CIFAR": dict(cifar_stem=True),
    "ResNetV1c": dict(deep_stem=True),
    "ResNetV1d": dict(deep_stem=True, avg_down=True),
}
_LIBRARY_ONLY_ARGS = ("conv_cfg", "dcn", "stage_with_dcn", "plugins", "expansion")
_GROUP_ARGS = ("groups", "base_width", "width_per_group")


def _kind(backbone: Settings) -> str:
    return type_name(dict(type=backbone["base"]) if is_wrapper(backbone) else backbone)


def carries_over(backbone: Settings) -> bool:
    """Tell whether the backbone is a ResNet, whose arguments our families take."""
    return _kind(backbone) in (*_LIBRARY_RESNETS, *FAMILIES)


def _fit_extras(kind: str, library: str, new: Settings, kept: Settings) -> None:
    """Keep groups, DCN and plugins on library bottlenecks, which a family may wrap, if possible."""
    extras = unsupported({key: kept[key] for key in _LIBRARY_ONLY_ARGS if key in kept})
    bottlenecks, family = expansion(depth_of(new)) > 1, family_of(new)
    needs_bottlenecks = kind == "ResNeXt" or "dcn" in extras or "plugins" in extras
    if not is_ours(new) and (bottlenecks or not needs_bottlenecks):
        new["type"] = "ResNeXt" if kind == "ResNeXt" else new["type"]
        return
    wrapper = family.wrapper if family and bottlenecks and not block_kind(new) else None
    if kind == "ResNeXt" and not wrapper and not block_kind(new):
        raise InputError(
            f"ResNeXt's groups cannot carry over to {describe(new)}. Start from the ResNet config "
            "of the same model."
        )
    refuse_settings([name for name in extras if not wrapper or name not in ADDITIONS], new)
    if wrapper and (extras or kind == "ResNeXt"):
        base = f"{library}.{'ResNeXt' if kind == 'ResNeXt' else 'ResNet'}"
        new.update(type=wrapper.__name__, base=base)
    else:
        for key in (*_LIBRARY_ONLY_ARGS, *_GROUP_ARGS):
            kept.pop(key, None)


def _carried_over(cfg: Config, old: Settings, new: Settings) -> Settings:
    kind = _kind(old)
    replaced = {"type", "_scope_", "base", "depth"}.union(*(f.arch_args for f in FAMILIES.values()))
    new, kept = dict(new), {key: value for key, value in old.items() if key not in replaced}
    if not is_ours(new) and (kind == "ResNet_CIFAR" or kept.get("cifar_stem")):
        new["type"] = RESNET.name
    _fit_extras(kind, library_of(cfg, old) or "mmdet", new, kept)
    if new.get("connection") != old.get("connection"):
        kept.pop("same_padding", None)
    # The old backbone's defaults are written out, because the new type may have others.
    defaults = dict(norm_eval=False) | library_defaults(cfg, old)
    if "out_indices" in defaults:
        defaults["out_indices"] = (kept.get("num_stages", 4) - 1,)
    return {**new, **defaults, **_LIBRARY_RESNETS.get(kind, {}), **kept}


def _fit_channels(editor: ConfigEditor, old: Settings, new: Settings) -> None:
    """Adapt ``in_channels`` between basic blocks and bottlenecks, whose maps are 4 times wider."""
    before, after = expansion(depth_of(old)), expansion(depth_of(new))
    if before == after:
        return
    widths = [old.get("base_channels", 64) * 2**stage for stage in range(4)]
    if not set_in_channels(editor, {before * width: after * width for width in widths}):
        raise InputError(
            f"The feature maps of {describe(new)} are {'wider' if after > before else 'narrower'} "
            f"than those of {describe(old)}, and the config has no neck.in_channels to adapt. "
            f"Start from its ResNet-{50 if after > before else 18} config."
        )


def drop_groups(editor: ConfigEditor, why: str) -> None:
    """Make a ResNeXt a ResNet, or an ACNet over one an ACNet over the other."""
    backbone = editor.backbone
    for key in _GROUP_ARGS:
        backbone.pop(key, None)
    key = "base" if is_wrapper(backbone) else "type"
    backbone[key] = backbone[key].replace("ResNeXt", "ResNet")
    editor.note(f"ResNeXt's groups are dropped: {why}.")


def _make_adaptive(editor: ConfigEditor, new: Settings) -> None:
    old = editor.backbone
    if type_name(old) != AdaptiveCNN.__name__:
        base = qualified_type(old)
        base = base if "." in base else f"{library_of(editor.cfg, old)}.{base}"
        editor.replace(backbone_owner(editor.cfg), "backbone", {**old, **new, "base": base})
        editor.note(f"backbone: {type_name(old)} stays, with adaptive 3×3 convolutions")
        dry_run.build(editor.cfg, editor.backbone, f"An adaptive {type_name(old)}")


def target_of(editor: ConfigEditor, name: str) -> Settings:
    """Return the type and the arguments that ``--backbone NAME`` asks for."""
    if (name := choice_name(name)) != ADAPTIVE:
        return preset(name)
    if not carries_over(old := editor.backbone):
        return dict(type=AdaptiveCNN.__name__)
    if block_kind(old):
        raise InputError(f"{describe(old)} has no 3×3 convolutions to make adaptive.")
    if family_of(old) is FAMILIES[ACNetResNet.__name__]:
        return architecture(old)
    return dict(type=ACNetResNet.__name__, depth=depth_of(old), connection="dataset")


def _move_pretrained(editor: ConfigEditor) -> None:
    """mmsegmentation names a backbone's weights beside it, and hands them on."""
    owner = backbone_owner(editor.cfg)
    if editor.cfg.get("default_scope") == "mmseg" and (source := owner.pop("pretrained", None)):
        for backbone in (editor.backbone, editor.backbone_in_file):
            backbone["init_cfg"] = dict(type="Pretrained", checkpoint=source)


def replace_backbone(editor: ConfigEditor, new: Settings) -> None:
    """Replace the config's backbone by ``new``, leaving a ResNet's starting weights in place."""
    add_custom_import(editor.cfg)
    if type_name(new) == AdaptiveCNN.__name__:
        _make_adaptive(editor, new)
        return
    _move_pretrained(editor)
    owner, old = backbone_owner(editor.cfg), editor.backbone
    if not carries_over(old):
        replace_other(editor, new)
        return
    editor.replace(owner, "backbone", _carried_over(editor.cfg, old, new))
    editor.note(f"backbone: {describe(old)} -> {describe(editor.backbone)}")
    if _kind(old) == "ResNeXt" != _kind(editor.backbone):
        editor.note("ResNeXt's groups are dropped: the new backbone has none.")
    _fit_channels(editor, old, editor.backbone)
    if (owner.get("roi_head") or {}).get("shared_head"):
        editor.note("Note: roi_head.shared_head stays the last stage of a plain ResNet.")


def _refuse_whole_model_weights(cfg: Config, old: Settings, new: Settings) -> None:
    for name in (whole_model_weights(cfg), cfg.get("load_from") and "load_from"):
        if name:
            raise InputError(
                f"{name} holds a model trained with {describe(old)}, which does not fit "
                f"{describe(new)}. To go on without it, add --cfg-options {name}=None"
            )


def _start_anew(editor: ConfigEditor, weights: str | None) -> None:
    """Replace weights that do not fit, by default with torchvision's: schedules suit its scale."""
    new = editor.backbone
    source = weights or weights_of(new) or default_weights(new, recipe="tv")
    if source and source.lower() != "none" and not preprocessing_of(editor.cfg):
        set_preprocessing(editor, RGB)
    set_weights(editor, source)
    if not source:
        editor.note(random_start_note(new))


def swap(editor: ConfigEditor, name: str, weights: str | None = None) -> None:
    """Replace the backbone and set its ``init_cfg``. ``weights`` is a source, "none" or unset."""
    replace_backbone(editor, target_of(editor, name))
    if editor.cfg.model.get("reid"):
        editor.note(
            "Only model.detector's backbone is swapped, and model.reid stays as it is. For a "
            "re-ID model of ours, set that to dict(_delete_=True, type='TrainedReID', checkpoint=…)"
        )
    old, new = editor.backbone_in_file, editor.backbone
    if not carries_over(new):
        if weights:
            set_weights(editor, weights)
        return
    if not carries_over(old):
        _refuse_whole_model_weights(editor.cfg, old, new)
        _start_anew(editor, weights)
        return
    source = weights_of(new)
    if not weights_fit(old, new):
        _refuse_whole_model_weights(editor.cfg, old, new)
    if weights:
        set_weights(editor, weights)
    elif source and (weights_fit(old, new) or source != weights_of(old)):
        editor.note(f"Starting weights kept: {source}")
    elif weights_fit(old, new):
        if block_kind(new):
            editor.note(random_start_note(new))
    elif not source or block_kind(old) or block_kind(new):
        set_weights(editor, None)
        editor.note(random_start_note(new))
    elif sibling := at_other_depth(source, depth_of(old), depth_of(new)):
        new.pop("pretrained", None)
        editor.replace(new, "init_cfg", dict(type="Pretrained", checkpoint=sibling))
        editor.note(f"Starting weights: {sibling}")
    elif _kind(new) == "ResNeXt" and known_weights(source) and not new.get("conv_cfg"):
        drop_groups(editor, f"{source} has no sibling of that depth")
        editor.replace(new, "init_cfg", None)
        _start_anew(editor, None)
    else:
        raise InputError(
            f"The starting weights {source} have depth {depth_of(old)}, not {depth_of(new)}. Name "
            "others with --backbone-weights PATH, or go without with --backbone-weights none."
        )
