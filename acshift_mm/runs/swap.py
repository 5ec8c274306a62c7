"""Put another backbone into a config, and keep everything that the config chose."""

import re
from collections.abc import Mapping
from typing import Any

from mmengine.config import Config

from ..backbones.arguments import pretrained_entry, unsupported
from ..backbones.presets import block_kind, random_start_note, type_name
from ..errors import InputError
from ..layers.branches import BRANCHES
from ..registry import ADAPTED, BACKBONES
from ..weights.fetch import zoo
from .configs import backbone_owner, dicts_in
from .start import set_weights, weights_of

OURS = BACKBONES
# The arguments that say which network a backbone is, beside its type, and their defaults.
IDENTITY = dict(
    depth=None,
    connection="dataset",
    branches=BRANCHES,
    fixed_degrees=False,
    position_encoding=True,
    image_size=224,
    neighborhood="4c",
    multi_shift=True,
    flatten=False,
)
_IMPLIED = {
    "ResNet_CIFAR": dict(cifar_stem=True),
    "ResNetV1c": dict(deep_stem=True),
    "ResNetV1d": dict(deep_stem=True, avg_down=True),
    **{name: {} for name in ("ResNet", "ResNeXt", *OURS)},
}
_UNUSED = ("conv_cfg", "dcn", "stage_with_dcn", "plugins", "expansion")


def identity(backbone: Mapping[str, Any]) -> dict[str, Any]:
    """Equal for two ways of writing one network."""
    given = {key: backbone[key] for key in IDENTITY if key in backbone}
    if "branches" in given:
        given["branches"] = tuple(branch for branch in BRANCHES if branch in given["branches"])
    chosen = {key: value for key, value in given.items() if value != IDENTITY[key]}
    kind = type_name(backbone).replace(ADAPTED, "ACNetResNet")
    return dict(chosen, type=kind, depth=_depth(backbone))


def describe(backbone: Mapping[str, Any]) -> str:
    arguments = ", ".join(f"{k}={backbone[k]!r}" for k in ("base", *IDENTITY) if k in backbone)
    return f"{type_name(backbone)}({arguments})"


def _depth(backbone: Mapping[str, Any]) -> int:
    shift = type_name(backbone) == "ShiftResNet"
    return backbone.get("depth") or (35 if backbone.get("flatten") else 101 if shift else 50)


def weights_fit(old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    return (_depth(old), block_kind(old)) == (_depth(new), block_kind(new))


def _fit_extras(kind: str, library: str, new: dict[str, Any], kept: dict[str, Any]) -> None:
    """Groups, DCN and plugins stay with the library's own backbone, which ACNet then adapts."""
    extras = unsupported({key: kept[key] for key in _UNUSED if key in kept})
    if new["type"] not in OURS:
        new["type"] = "ResNeXt" if kind == "ResNeXt" else new["type"]
        return
    adaptable = new["type"] == "ACNetResNet" and not block_kind(new)
    if kind == "ResNeXt" and not adaptable:
        raise InputError(
            f"ResNeXt's groups cannot carry over to {new['type']}. Start from the ResNet config of "
            "the same model."
        )
    if refused := [name for name in extras if not adaptable or name not in ("dcn", "plugins")]:
        options = " ".join(f"model.backbone.{name}=None" for name in refused)
        raise InputError(
            f"The backbone's {' and '.join(refused)} cannot carry over to {new['type']}. To go on "
            f"without, add --cfg-options {options}"
        )
    if extras or kind == "ResNeXt":
        new.update(type=ADAPTED, base=f"{library}.{'ResNeXt' if kind == 'ResNeXt' else 'ResNet'}")
    else:
        for key in _UNUSED:
            kept.pop(key, None)


def _carried_over(cfg: Config, old: Any, new: Mapping[str, Any]) -> dict[str, Any]:
    name = old.get("base", old.type) if type_name(old) == ADAPTED else old.type
    kind = name.rpartition(".")[2]
    if kind not in _IMPLIED:
        raise InputError(
            f"The config's backbone is {kind}, and only a ResNet's settings carry over. Start "
            "from the ResNet-50 config of the same model."
        )
    scope = old.get("_scope_") or cfg.get("default_scope") or "mmdet"
    library = name.partition(".")[0] if name.startswith("mm") and "." in name else scope
    new = dict(new)
    kept = {k: v for k, v in old.items() if k not in ("type", "_scope_", "base", *IDENTITY)}
    if new["type"] == "ResNet" and (kind == "ResNet_CIFAR" or kept.get("cifar_stem")):
        new["type"] = "PlainResNet"
    _fit_extras(kind, library, new, kept)
    # Written out, because the libraries' defaults differ.
    defaults: dict[str, Any] = dict(norm_eval=library == "mmdet")
    if library == "mmpretrain":
        defaults["out_indices"] = (kept.get("num_stages", 4) - 1,)
    return {**new, **defaults, **_IMPLIED[kind], **kept}


def _widen_neck(owner: Any, old: Any) -> list[str]:
    """ResNet-18 and -34 give maps a quarter as wide as the bottleneck networks'."""
    narrow = [old.get("base_channels", 64) * 2**stage for stage in range(4)]
    # A classifier's neck only pools, and its head reads the maps.
    parts = [
        name for name in ("neck", "head") if "in_channels" in next(dicts_in(owner.get(name)), {})
    ]
    reader: Any = next(dicts_in(owner[parts[0]])) if parts else {}
    channels = reader.get("in_channels")
    listed = list(channels) if isinstance(channels, list | tuple) else [channels]
    if not set(listed) <= set(narrow):
        raise InputError(
            f"The new backbone's maps are four times as wide as ResNet-{old.depth}'s, and the "
            "config has no neck.in_channels to adapt. Start from its ResNet-50 config."
        )
    wide = [4 * count for count in listed]
    reader.in_channels = wide if isinstance(channels, list | tuple) else wide[0]
    return [f"{parts[0]}.in_channels = {reader.in_channels}"]


def replace_backbone(cfg: Config, new: Mapping[str, Any]) -> list[str]:
    """Swap the layers and leave the starting weights. Returns what changed."""
    owner = backbone_owner(cfg)
    old = owner.backbone
    owner.backbone = _carried_over(cfg, old, new)
    changes = [f"backbone: {describe(old)} → {describe(owner.backbone)}"]
    if _depth(old) in (18, 32, 34) and _depth(new) != 32:
        changes += _widen_neck(owner, old)
    if (owner.get("roi_head") or {}).get("shared_head"):
        changes.append("Note: roi_head.shared_head stays the last stage of a plain ResNet.")
    imports = (cfg.get("custom_imports") or {}).get("imports") or []
    imports = [imports] if isinstance(imports, str) else list(imports)
    if "acshift_mm" not in imports:
        cfg.merge_from_dict({"custom_imports.imports": [*imports, "acshift_mm"]})
    return changes


def _other_depth(source: str, old: int, new: int) -> str | None:
    """The sibling of a model zoo's ResNet."""
    sibling, count = re.subn(rf"(?:(?<=resnet)|(?<=resnext)){old}(?!\d)", str(new), source)
    scheme, _, name = sibling.partition("://")
    known = name in (zoo(scheme) or {}) or re.fullmatch(r"hf://timm/\w+\.(a\d|tv2?)_in1k", sibling)
    return sibling if count and known else None


def _refuse_whole_model_weights(cfg: Config, old: Any, new: Mapping[str, Any]) -> None:
    owner = backbone_owner(cfg)
    path = "model.init_cfg" if owner is cfg.model else "model.detector.init_cfg"
    sources = {path: pretrained_entry(owner.get("init_cfg")), "load_from": cfg.get("load_from")}
    for name, source in sources.items():
        if source:
            raise InputError(
                f"{name} holds a model trained with {describe(old)}, which does not fit "
                f"{describe(new)}. To go on without it, add --cfg-options {name}=None"
            )


def swap(cfg: Config, new: Mapping[str, Any], weights: str | None = None) -> list[str]:
    """Swap the backbone and settle its start. ``weights`` is a source, ``"none"`` or unset."""
    old = backbone_owner(cfg).backbone
    changes = replace_backbone(cfg, new)
    source = weights_of(old)
    if not weights_fit(old, new):
        _refuse_whole_model_weights(cfg, old, new)
    if weights:
        return changes + set_weights(cfg, weights)
    if weights_fit(old, new):
        if source:
            return [*changes, f"Starting weights kept: {source}"]
        return changes + ([random_start_note(new)] if block_kind(new) else [])
    if not source or block_kind(old) or block_kind(new):
        return [*changes, *set_weights(cfg, None), random_start_note(new)]
    if not (sibling := _other_depth(source, _depth(old), _depth(new))):
        raise InputError(
            f"The starting weights {source} have depth {_depth(old)}, not {_depth(new)}. Name "
            "others with --backbone-weights PATH, or go without with --backbone-weights none."
        )
    backbone = backbone_owner(cfg).backbone
    backbone.pop("pretrained", None)
    backbone.init_cfg = dict(type="Pretrained", checkpoint=sibling)
    return [*changes, f"Starting weights: {sibling}"]
