"""The backbones that ``--backbone`` knows by name."""

from collections.abc import Mapping
from typing import Any

from ..errors import InputError

PRESETS: dict[str, dict[str, Any]] = {
    **{f"resnet{depth}": dict(type="ResNet", depth=depth) for depth in (50, 101)},
    **{
        f"acnet_r{depth}": dict(type="ACNetResNet", depth=depth, connection="dataset")
        for depth in (50, 101)
    },
    **{
        f"shift{neighborhood}_{size}": dict(
            type="ShiftResNet", depth=depth, neighborhood=neighborhood, flatten=depth == 35
        )
        for neighborhood in ("4c", "8c")
        for size, depth in (("r50", 50), ("r101", 101), ("flat35", 35))
    },
}


def preset_name(name: str) -> str:
    key = name.lower().replace("-", "_")
    if key not in PRESETS:
        raise InputError(f"There is no backbone {name!r}. Choose from {', '.join(PRESETS)}.")
    return key


def preset(name: str) -> dict[str, Any]:
    """The backbone's type and arguments."""
    return dict(PRESETS[preset_name(name)])


def hub_weights(backbone: Mapping[str, Any]) -> str | None:
    """ImageNet weights that fit a preset, where any are published."""
    fits = backbone["type"] in ("ResNet", "ACNetResNet")
    return f"hf://timm/resnet{backbone['depth']}.a1_in1k" if fits else None


def type_name(component: Mapping[str, Any]) -> str:
    """A config's ``type`` without scope or module, whether it is a string or a class."""
    kind = component.get("type", "")
    return (kind if isinstance(kind, str) else kind.__name__).rpartition(".")[2]
