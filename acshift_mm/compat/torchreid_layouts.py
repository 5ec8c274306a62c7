"""torchreid has two layouts, no way to register a model, and an extractor that drops weights.

PyPI's 0.2.5 keeps under ``torchreid.reid`` what upstream's 1.4.0 has under ``torchreid``. Delete
each part when upstream offers it.
"""

from collections.abc import Callable, Mapping
from functools import wraps
from importlib import import_module
from types import ModuleType
from typing import Any


def reid_module(name: str) -> ModuleType:
    """The module that upstream calls ``torchreid.NAME``."""
    root = import_module("torchreid").models.__name__.rpartition(".")[0]
    return import_module(f"{root}.{name}")


def add_models(builders: Mapping[str, Callable[..., Any]]) -> None:
    """Names that torchreid has already keep their meaning."""
    factory = vars(reid_module("models"))["__model_factory"]
    for name, builder in builders.items():
        factory.setdefault(name, builder)


def extend_extractor(restore: Callable[[str, str], Any]) -> None:
    """``restore(name, path)`` gives the whole model, or None to leave the file to torchreid."""
    from unittest import mock

    module = reid_module("utils.feature_extractor")
    construct = module.FeatureExtractor.__init__

    @wraps(construct)
    def init(self: Any, model_name: str = "", model_path: str = "", *a: Any, **k: Any) -> None:
        model = restore(model_name, model_path) if model_path else None
        if model is None:
            return construct(self, model_name, model_path, *a, **k)
        with mock.patch.object(module, "build_model", return_value=model):
            return construct(self, model_name, "", *a, **k)

    module.FeatureExtractor.__init__ = init
