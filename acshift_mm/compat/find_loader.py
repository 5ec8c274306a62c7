"""mmengine and mmcv look for ``mmcv._ext`` with ``pkgutil.find_loader``, which Python 3.14 dropped.

Delete this when both use ``importlib``.
"""

import pkgutil
from importlib.abc import Loader
from importlib.util import find_spec
from types import ModuleType

from wrapt import register_post_import_hook


def _find_loader(name: str) -> Loader | None:
    spec = find_spec(name)
    return spec.loader if spec else None


def _restore(mmengine: ModuleType) -> None:
    vars(pkgutil).setdefault("find_loader", _find_loader)


def install() -> None:
    register_post_import_hook(_restore, "mmengine")
