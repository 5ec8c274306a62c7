"""What we add to other libraries' registries."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

from .backbones.presets import PRESETS
from .compat import torchreid_layouts
from .compat.import_hooks import when_imported

BACKBONES = ("ACNetResNet", "ShiftResNet", "PlainResNet")
ADAPTED = "AdaptiveBackbone"


def _builder(name: str, defaults: dict[str, Any]) -> Callable[..., Any]:
    """A constructor with a library's own ResNet defaults."""

    def build(**arguments: Any) -> Any:
        return getattr(import_module("acshift_mm"), name)(**{**defaults, **arguments})

    build.__name__ = build.__qualname__ = name
    return build


def _register_backbones(**defaults: Any) -> Callable[[ModuleType], None]:
    def register(registries: ModuleType) -> None:
        for name in BACKBONES:
            registries.MODELS.register_module(name, module=_builder(name, defaults))
        registries.MODELS.register_module(ADAPTED, module=_builder(ADAPTED, {}))

    return register


def _register_hub_scheme(checkpoint: ModuleType) -> None:
    """Let any ``init_cfg`` or ``load_from`` name ``hf://OWNER/REPO``."""

    def load(filename: str, map_location: Any = None) -> dict[str, Any]:
        from .weights.read import read_checkpoint

        return read_checkpoint(filename)

    checkpoint.CheckpointLoader.register_scheme("hf://", load, force=True)


def _register_model_index(api: ModuleType) -> None:
    from .runs.configs import SHIPPED

    api.ModelHub.register_model_index(SHIPPED / "classification" / "model-index.yml")


def _extend_torchreid(torchreid: ModuleType) -> None:
    def later(function: str) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            return getattr(import_module("acshift_mm.tasks.reid.adapter"), function)(
                *args, **kwargs
            )

        return call

    torchreid_layouts.add_models({name: partial(later("build"), name) for name in PRESETS})
    torchreid_layouts.extend_extractor(later("restore"))


def install() -> None:
    when_imported("mmengine.registry", _register_backbones())
    when_imported("mmdet.registry", _register_backbones(norm_eval=True))
    when_imported("mmpretrain.registry", _register_backbones(out_indices=(-1,)))
    when_imported("mmengine.runner.checkpoint", _register_hub_scheme)
    when_imported("mmpretrain.apis.model", _register_model_index)
    when_imported("torchreid", _extend_torchreid)
