"""Put another backbone into a config, and keep everything that the config chose."""

from collections.abc import Iterator

from mmengine.config import Config

from ..backbones.arguments import pretrained_entry, unsupported
from ..backbones.family import (
    FAMILIES,
    block_kind,
    depth_of,
    describe,
    family_of,
    is_ours,
    is_wrapper,
    type_name,
    weights_fit,
)
from ..backbones.presets import random_start_note
from ..backbones.resnet import RESNET
from ..backbones.skeleton import expansion
from ..checkpoint.known_weights import at_other_depth
from ..checkpoint.read import Settings
from ..errors import InputError
from .editor import ConfigEditor
from .library import library_defaults, library_of
from .loading import add_custom_import, backbone_owner, dicts_in
from .starting_weights import set_weights, weights_of

# The libraries' ResNets, and the arguments that their names imply.
_LIBRARY_RESNETS: dict[str, Settings] = {
    "ResNet": {},
    "ResNeXt": {},
    "ResNet_CIFAR": dict(cifar_stem=True),
    "ResNetV1c": dict(deep_stem=True),
    "ResNetV1d": dict(deep_stem=True, avg_down=True),
}
_LIBRARY_ONLY_ARGS = ("conv_cfg", "dcn", "stage_with_dcn", "plugins", "expansion")


def _fit_extras(kind: str, library: str, new: Settings, kept: Settings) -> None:
    """Groups, DCN and plugins stay with the library's own bottlenecks, which a family may wrap."""
    extras = unsupported({key: kept[key] for key in _LIBRARY_ONLY_ARGS if key in kept})
    bottlenecks, family = expansion(depth_of(new)) > 1, family_of(new)
    needs_bottlenecks = kind == "ResNeXt" or "dcn" in extras or "plugins" in extras
    if not is_ours(new) and (bottlenecks or not needs_bottlenecks):
        new["type"] = "ResNeXt" if kind == "ResNeXt" else new["type"]
        return
    wrapper = family.wrapper if family and bottlenecks and not block_kind(new) else None
    if kind == "ResNeXt" and not wrapper:
        raise InputError(
            f"ResNeXt's groups cannot carry over to {describe(new)}. Start from the ResNet config "
            "of the same model."
        )
    if refused := [name for name in extras if not wrapper or name not in ("dcn", "plugins")]:
        options = " ".join(f"model.backbone.{name}=None" for name in refused)
        raise InputError(
            f"The backbone's {' and '.join(refused)} cannot carry over to {describe(new)}. To go "
            f"on without, add --cfg-options {options}"
        )
    if wrapper and (extras or kind == "ResNeXt"):
        base = f"{library}.{'ResNeXt' if kind == 'ResNeXt' else 'ResNet'}"
        new.update(type=wrapper.__name__, base=base)
    else:
        for key in _LIBRARY_ONLY_ARGS:
            kept.pop(key, None)


def _carried_over(cfg: Config, old: Settings, new: Settings) -> Settings:
    kind = type_name(dict(type=old["base"]) if is_wrapper(old) else old)
    if kind not in _LIBRARY_RESNETS and kind not in FAMILIES:
        raise InputError(
            f"The config's backbone is {kind}, and only a ResNet's settings carry over. Start "
            "from the ResNet-50 config of the same model."
        )
    replaced = {"type", "_scope_", "base", "depth"}.union(*(f.arch_args for f in FAMILIES.values()))
    new, kept = dict(new), {key: value for key, value in old.items() if key not in replaced}
    if not is_ours(new) and (kind == "ResNet_CIFAR" or kept.get("cifar_stem")):
        new["type"] = RESNET.name
    _fit_extras(kind, library_of(cfg, old) or "mmdet", new, kept)
    # The old backbone's defaults are written out, because the new type may have others.
    defaults = dict(norm_eval=False) | library_defaults(cfg, old)
    if "out_indices" in defaults:
        defaults["out_indices"] = (kept.get("num_stages", 4) - 1,)
    return {**new, **defaults, **_LIBRARY_RESNETS.get(kind, {}), **kept}


def _fit_channels(editor: ConfigEditor, old: Settings, new: Settings) -> None:
    """Bottlenecks give feature maps four times as wide as the basic blocks of ResNet-18 and -34."""
    before, after = expansion(depth_of(old)), expansion(depth_of(new))
    if before == after:
        return
    widths = [old.get("base_channels", 64) * 2**stage for stage in range(4)]
    owner = backbone_owner(editor.cfg)
    # A classifier's neck only pools, and its head reads the maps.
    parts: Iterator[Settings] = (next(dicts_in(owner.get(name)), {}) for name in ("neck", "head"))
    reader = next((part for part in parts if "in_channels" in part), None)
    if reader is None and isinstance(owner.get("head"), str):
        return  # A head that is named by a word takes its width from the backbone.
    if reader is not None and editor.is_typed(reader, "in_channels"):
        return
    channels = reader["in_channels"] if reader else None
    listed = list(channels) if isinstance(channels, list | tuple) else [channels]
    resized = {before * width: after * width for width in widths}
    if reader is None or not set(listed) <= resized.keys():
        raise InputError(
            f"The feature maps of {describe(new)} are {'wider' if after > before else 'narrower'} "
            f"than those of {describe(old)}, and the config has no neck.in_channels to adapt. "
            f"Start from its ResNet-{50 if after > before else 18} config."
        )
    fitted = [resized[count] for count in listed]
    editor.set(reader, "in_channels", fitted if isinstance(channels, list | tuple) else fitted[0])


def replace_backbone(editor: ConfigEditor, new: Settings) -> None:
    """Swap the layers and leave the starting weights."""
    owner, old = backbone_owner(editor.cfg), editor.backbone
    editor.replace(owner, "backbone", _carried_over(editor.cfg, old, new))
    editor.note(f"backbone: {describe(old)} -> {describe(editor.backbone)}")
    _fit_channels(editor, old, editor.backbone)
    if (owner.get("roi_head") or {}).get("shared_head"):
        editor.note("Note: roi_head.shared_head stays the last stage of a plain ResNet.")
    add_custom_import(editor.cfg)


def _refuse_whole_model_weights(cfg: Config, old: Settings, new: Settings) -> None:
    owner = backbone_owner(cfg)
    path = "model.init_cfg" if owner is cfg.model else "model.detector.init_cfg"
    sources = {path: pretrained_entry(owner.get("init_cfg")), "load_from": cfg.get("load_from")}
    for name, source in sources.items():
        if source:
            raise InputError(
                f"{name} holds a model trained with {describe(old)}, which does not fit "
                f"{describe(new)}. To go on without it, add --cfg-options {name}=None"
            )


def swap(editor: ConfigEditor, preset: Settings, weights: str | None = None) -> None:
    """Replace the backbone and set its ``init_cfg``. ``weights`` is a source, "none" or unset."""
    replace_backbone(editor, preset)
    old, new = editor.backbone_in_file, editor.backbone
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
    else:
        raise InputError(
            f"The starting weights {source} have depth {depth_of(old)}, not {depth_of(new)}. Name "
            "others with --backbone-weights PATH, or go without with --backbone-weights none."
        )
