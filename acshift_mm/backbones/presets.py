"""Backbones by name and by settings, with neither mmdet's registry nor mmpretrain's."""

from typing import cast

from ..checkpoint.known_weights import imagenet_weights
from ..errors import InputError
from ..tree import Settings
from .family import PRESETS, block_kind, constructor_of, depth_of, type_name
from .skeleton import ResNetSkeleton

# For ``--backbone``: the config's own backbone, with adaptive 3×3 convolutions.
ADAPTIVE = "adaptive"


def preset_name(name: str) -> str:
    key = name.lower().replace("-", "_")
    if key not in PRESETS:
        raise InputError(f"There is no backbone {name!r}. Choose from {', '.join(PRESETS)}.")
    return key


def choice_name(name: str) -> str:
    """Normalise a ``--backbone`` name: a preset's, or ``adaptive``. Refuse any other."""
    return ADAPTIVE if name.lower() == ADAPTIVE else preset_name(name)


def preset(name: str) -> Settings:
    return dict(PRESETS[preset_name(name)])


def build_backbone(settings: Settings) -> ResNetSkeleton:
    """Build a backbone. A family's wrapper gives a library's ResNet, with the same attributes."""
    arguments = {key: value for key, value in settings.items() if key not in ("type", "_scope_")}
    return cast(ResNetSkeleton, constructor_of(settings)(**arguments))


def default_weights(settings: Settings, recipe: str = "a1") -> str | None:
    """Return the source of published ImageNet weights that fit the backbone, or None."""
    return None if block_kind(settings) else imagenet_weights(depth_of(settings), recipe)


def random_start_note(settings: Settings) -> str:
    note = f"Note: {type_name(settings)} starts from random weights, and needs a long schedule."
    if not block_kind(settings):
        return note
    return (
        f"{note} `acshift-mm distill --backbone PRESET --data-root IMAGES` makes weights for "
        "--backbone-weights from unlabelled images."
    )
