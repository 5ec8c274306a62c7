"""Make the neck or the heads read feature maps of other widths."""

import copy
from collections.abc import Mapping, Sequence

from torch import nn

from ..backbones.channel_adapter import ChannelAdapter
from ..errors import InputError
from ..tree import Settings, dicts_in
from . import dry_run
from .dry_run import FeatureMap
from .editor import ConfigEditor
from .loading import backbone_owner


def _readers(owner: Settings) -> list[Settings]:
    """Return the parts whose ``in_channels`` are the backbone's. A classifier's neck only pools."""
    neck: Settings = next(dicts_in(owner.get("neck")), {})
    if "in_channels" in neck:
        return [neck]
    if owner.get("roi_head"):  # It names the width in several more places.
        return []
    heads = (owner[key] or () for key in owner if key.endswith("head"))
    listed = (part for head in heads for part in ([head] if isinstance(head, dict) else head))
    return [part for part in listed if isinstance(part, dict) and "in_channels" in part]


def _resized(reader: Settings, widths: Mapping[int, int]) -> Settings | None:
    """Return the reader's new ``in_channels`` settings, or None if it names an unknown width."""
    resized: Settings = {}
    for key in (key for key in reader if key.endswith("in_channels") and reader[key]):
        is_list = isinstance(given := reader[key], list | tuple)
        if not set(given if is_list else [given]) <= widths.keys():
            return None
        resized[key] = [widths[count] for count in given] if is_list else widths[given]
    return resized


def set_in_channels(editor: ConfigEditor, widths: Mapping[int, int]) -> bool:
    """Change ``in_channels`` by ``widths``, old to new. Return whether the config could follow."""
    owner = backbone_owner(editor.cfg)
    if not (readers := _readers(owner)):
        return isinstance(owner.get("head"), str)  # This takes its width from the backbone.
    readers = [reader for reader in readers if not editor.is_typed(reader, "in_channels")]
    changes = [_resized(reader, widths) for reader in readers]
    if None in changes:
        return False
    for reader, resized in zip(readers, changes, strict=True):
        for key, value in (resized or {}).items():
            editor.set(reader, key, value)
    return True


def _size(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def _neck_can_follow(
    editor: ConfigEditor, old: Sequence[FeatureMap], new: Sequence[FeatureMap]
) -> bool:
    """Tell whether new ``in_channels`` keep the neck's output shapes, at less than a 1×1 per map.

    The necks of RTMDet and YOLOX are as wide inside as their inputs, and would grow manyfold.
    """
    cfg, pairs = editor.cfg, list(zip(old, new, strict=True))
    before = backbone_owner(cfg).neck
    first = next(dicts_in(after := copy.deepcopy(before)))
    if editor.is_typed(next(dicts_in(before)), "in_channels"):
        return True
    first.update(_resized(first, {a.channels: b.channels for a, b in pairs}) or {})
    try:
        old_neck, new_neck = (dry_run.build(cfg, neck, "The neck") for neck in (before, after))
        same = dry_run.neck_maps(old_neck, old) == dry_run.neck_maps(new_neck, new)
    except InputError:
        return False
    growth = _size(new_neck) - _size(old_neck)
    return same and growth <= sum(a.channels * b.channels for a, b in pairs)


def fit_to_maps(editor: ConfigEditor, old: Sequence[FeatureMap], new: Sequence[FeatureMap]) -> None:
    """Set ``in_channels`` where that serves, and else put a ``ChannelAdapter`` before the neck."""
    owner = backbone_owner(editor.cfg)
    before, after = ([each.channels for each in maps] for maps in (old, new))
    if before == after:
        return
    neck = owner.get("neck") or []
    reads = "in_channels" in next(dicts_in(neck), {})
    follows = len(set(before)) == len(before) == len(after) and (
        not reads or _neck_can_follow(editor, old, new)
    )
    if follows and set_in_channels(editor, dict(zip(before, after, strict=True))):
        return
    adapter = dict(type=ChannelAdapter.__name__, in_channels=after, out_channels=before)
    editor.replace(owner, "neck", [adapter, *([neck] if isinstance(neck, dict) else neck)])
    editor.note(f"neck: a ChannelAdapter now comes first, from {after} to {before} channels")
