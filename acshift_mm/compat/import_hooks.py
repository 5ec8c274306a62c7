"""Run code right after another library is imported.

Neither OpenMMLab nor torchreid looks for plugins, and importing each to register with it would
cost seconds and let one broken library stop the others. Delete this when they use entry points.
"""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

Callback = Callable[[ModuleType], None]


class _Watcher:
    def __init__(self, name: str, callback: Callback) -> None:
        self.name, self.callback, self.searching = name, callback, False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self.name or self.searching:
            return None
        self.searching = True
        try:
            spec: Any = find_spec(name)
        finally:
            self.searching = False
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            self.callback(module)

        spec.loader.exec_module = exec_module
        return spec


def when_imported(name: str, callback: Callback) -> None:
    """Call ``callback`` with the module ``name``: now if it is loaded, or else when it is."""
    if name in sys.modules:
        callback(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Watcher(name, callback))
