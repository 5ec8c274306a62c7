"""ACNet and shift ResNet backbones for OpenMMLab.

Importing the package loads neither PyTorch nor OpenMMLab. It puts the ops bridge in place, and
the backbones join each library's registry as soon as that library is imported, before or after us.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import compat, integrations
from .version import __version__

if TYPE_CHECKING:
    from .backbones.acnet import ACNetResNet
    from .backbones.adapt import make_adaptive
    from .backbones.shift import ShiftResNet
    from .config.swap_config import swap_backbone
    from .deploy.load import load

# ACNetConv is public too. It needs the graph extra, so `import *` leaves it out.
__all__ = ["ACNetResNet", "ShiftResNet", "__version__", "load", "make_adaptive", "swap_backbone"]

_HOMES = {
    "ACNetResNet": ".backbones.acnet",
    "AdaptiveBackbone": ".backbones.adapt",
    "AdaptiveCNN": ".backbones.adapt",
    "ACNetConv": ".layers.graph",
    "load": ".deploy.load",
    "PlainResNet": ".backbones.resnet",
    "make_adaptive": ".backbones.adapt",
    "ShiftResNet": ".backbones.shift",
    "swap_backbone": ".config.swap_config",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with compat.explained_imports():
        return getattr(import_module(_HOMES[name], __name__), name)


compat.install()
integrations.install({"mmdet.models.mot": "acshift_mm.deploy.reid.tracking"})
