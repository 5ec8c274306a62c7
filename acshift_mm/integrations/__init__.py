"""What we register with other libraries. docs/importing.md lists it all.

None of them looks for plugins, and importing each here would cost seconds and let one broken
library stop the others. So each of our modules is imported right after the library that it serves.
"""

from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from wrapt import register_post_import_hook

# Their module, and ours. Ours registers as it is imported, so either may be imported first.
_FOLLOWERS = {
    "mmengine": ".mmengine",
    "mmengine.runner": ".mmengine_runner",
    "mmdet.registry": ".mmdet",
    "mmpretrain.registry": ".mmpretrain",
    "mmpretrain.apis.model": ".mmpretrain_models",
    "torchreid": ".torchreid",
    "timm": ".timm",
    # Types that the configs saved in work directories name.
    "mmdet.datasets": "..tasks.detection.object_crop",
    "mmdet.models": "..tasks.detection.box_voting",
    "mmdet.evaluation": "..tasks.detection.metric",
    "mmpretrain.datasets": "..tasks.classification.dataset",
}


def _follow(ours: str, theirs: ModuleType) -> None:
    # timm may be there for another purpose, without what our backbones need.
    if find_spec("mmengine"):
        import_module(ours, __name__)


def install(more: dict[str, str]) -> None:
    """Follow the libraries' imports. ``more`` has the followers from outside the core."""
    for theirs, ours in (_FOLLOWERS | more).items():
        register_post_import_hook(partial(_follow, ours), theirs)
