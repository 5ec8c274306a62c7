"""Build a backbone from its settings, with neither mmdet's registry nor mmpretrain's."""

from collections.abc import Callable, Mapping
from typing import Any

from .acnet import ACNetResNet
from .adapt import AdaptiveBackbone
from .arguments import choice
from .presets import type_name
from .shift import ShiftResNet
from .skeleton import PlainResNet

_FAMILIES: dict[str, Callable[..., Any]] = {
    "ResNet": PlainResNet,
    "PlainResNet": PlainResNet,
    "ACNetResNet": ACNetResNet,
    "ShiftResNet": ShiftResNet,
    "AdaptiveBackbone": AdaptiveBackbone,
}


def build_backbone(settings: Mapping[str, Any]) -> Any:
    family = _FAMILIES[choice("model.backbone.type", type_name(settings), _FAMILIES)]
    return family(**{key: v for key, v in settings.items() if key not in ("type", "_scope_")})
