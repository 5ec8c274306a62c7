"""The backbones that ``--backbone`` knows by name."""

from collections.abc import Mapping
from typing import Any

from ..errors import InputError

_ACNETS: dict[str, dict[str, Any]] = {
    "": dict(connection="dataset"),
    **{f"_{form}": dict(connection=form) for form in ("position", "pixel", "generalized")},
}
_ABLATIONS: dict[str, dict[str, Any]] = {
    "no_global": dict(connection="dataset", branches=("self", "local")),
    "no_local": dict(connection="dataset", branches=("self", "global")),
    "fixed": dict(connection="dataset", fixed_degrees=True),
    "no_encoding": dict(connection="generalized", position_encoding=False),
}

PRESETS: dict[str, dict[str, Any]] = {
    **{f"resnet{depth}": dict(type="ResNet", depth=depth) for depth in (50, 101)},
    "resnet60": dict(type="PlainResNet", depth=60),
    **{
        f"acnet{name}_r{depth}": dict(type="ACNetResNet", depth=depth, **form)
        for name, form in _ACNETS.items()
        for depth in (50, 101)
    },
    **{
        f"acnet_{name}_r50": dict(type="ACNetResNet", depth=50, **form)
        for name, form in _ABLATIONS.items()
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


def block_kind(backbone: Mapping[str, Any]) -> tuple[Any, ...] | None:
    """None where the blocks have ResNet's 3×3. Weights fit between blocks of one kind."""
    if type_name(backbone) == "ShiftResNet":
        return backbone.get("neighborhood", "4c"), backbone.get("multi_shift", True)
    branches = sorted(backbone.get("branches", ("self", "local", "global")))
    if (
        connection := backbone.get("connection", "dataset")
    ) == "generalized" or "local" not in branches:
        return connection, *branches
    return None


def hub_weights(backbone: Mapping[str, Any]) -> str | None:
    """ImageNet weights that fit a preset, where any are published."""
    fits = backbone["depth"] in (50, 101) and not block_kind(backbone)
    return f"hf://timm/resnet{backbone['depth']}.a1_in1k" if fits else None


def random_start_note(backbone: Mapping[str, Any]) -> str:
    """What to tell a user whose backbone has no starting weights."""
    note = f"Note: {type_name(backbone)} starts from random weights, and needs a long schedule."
    if not block_kind(backbone):
        return note
    return (
        f"{note} `acshift-mm distill --backbone PRESET --data-root IMAGES` makes weights for "
        "--backbone-weights from unlabelled images."
    )


def type_name(component: Mapping[str, Any]) -> str:
    """A config's ``type`` without scope or module, whether it is a string or a class."""
    kind = component.get("type", "")
    return (kind if isinstance(kind, str) else kind.__name__).rpartition(".")[2]
