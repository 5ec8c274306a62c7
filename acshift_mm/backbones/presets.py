"""Backbones by name and by settings, with neither mmdet's registry nor mmpretrain's."""

from typing import cast

from ..checkpoint.known_weights import imagenet_weights
from ..checkpoint.read import Settings
from ..errors import InputError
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
    """Of what may take a backbone's place in a config."""
    return ADAPTIVE if name.lower() == ADAPTIVE else preset_name(name)


def preset(name: str) -> Settings:
    """The backbone's type and arguments."""
    return dict(PRESETS[preset_name(name)])


def build_backbone(settings: Settings) -> ResNetSkeleton:
    """A family's wrapper gives a library's ResNet, which has the same attributes."""
    arguments = {key: value for key, value in settings.items() if key not in ("type", "_scope_")}
    return cast(ResNetSkeleton, constructor_of(settings)(**arguments))


def default_weights(settings: Settings, recipe: str = "a1") -> str | None:
    """ImageNet weights that fit, where any are published."""
    return None if block_kind(settings) else imagenet_weights(depth_of(settings), recipe)


def random_start_note(settings: Settings) -> str:
    """What to tell a user whose backbone has no starting weights."""
    note = f"Note: {type_name(settings)} starts from random weights, and needs a long schedule."
    if not block_kind(settings):
        return note
    return (
        f"{note} `acshift-mm distill --backbone PRESET --data-root IMAGES` makes weights for "
        "--backbone-weights from unlabelled images."
    )
