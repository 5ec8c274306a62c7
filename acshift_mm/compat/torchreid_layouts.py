"""torchreid has two layouts, no way to register a model, and an extractor that drops weights.

Its tools see only a model's direct children, and only layers of PyTorch's own classes.
PyPI's 0.2.5 keeps under ``torchreid.reid`` what upstream's 1.4.0 has under ``torchreid``. Delete
each part when upstream offers it.
"""

from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from types import ModuleType


def reid_module(name: str) -> ModuleType:
    """Import the module that upstream calls ``torchreid.NAME``, in either layout."""
    root = import_module("torchreid").models.__name__.rpartition(".")[0]
    return import_module(f"{root}.{name}")


def _model_factory() -> dict[str, Callable[..., object]]:
    return vars(reid_module("models"))["__model_factory"]


def add_model(name: str, build: Callable[..., object]) -> None:
    """Register a model with torchreid, unless it has one of that name already."""
    _model_factory().setdefault(name, build)


def extend_tool(name: str, extended: Callable[..., object]) -> None:
    """Make ``torchreid.utils.NAME(...)`` call ``extended(original, ...)``, in its engine too."""
    original = getattr(reid_module("utils"), name)
    tool = wraps(original)(partial(extended, original))
    users = map(reid_module, ("utils", "utils.feature_extractor", "engine.engine"))
    for module in (import_module(original.__module__), *users):
        if name in vars(module):
            vars(module)[name] = tool


def extend_extractor(restore: Callable[[str, str], object | None]) -> None:
    """Make ``FeatureExtractor`` use the model from ``restore(name, path)``, unless that is None."""
    extractor = reid_module("utils.feature_extractor").FeatureExtractor
    construct = extractor.__init__

    @wraps(construct)
    def init(
        self: object, model_name: str = "", model_path: str = "", *args: object, **kwargs: object
    ) -> None:
        model = restore(model_name, model_path) if model_path else None
        if model is None:
            return construct(self, model_name, model_path, *args, **kwargs)
        # The extractor builds by name only, so the model is listed under its path for a moment.
        _model_factory()[name := str(model_path)] = lambda **_: model
        try:
            return construct(self, name, "", *args, **kwargs)
        finally:
            _model_factory().pop(name, None)

    extractor.__init__ = init
