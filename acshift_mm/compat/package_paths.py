"""mmengine finds a base such as ``mmdet::…`` with ``pkg_resources``, which setuptools 82 dropped.

Delete this when mmengine uses ``importlib``.
"""

from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from wrapt import register_post_import_hook


def _is_installed(package: str) -> bool:
    return find_spec(package) is not None


def _installed_path(package: str) -> str:
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"No module named {package!r}", name=package)
    return str(Path(spec.origin).parent)


def _patch(module: ModuleType) -> None:
    if not _is_installed("pkg_resources"):
        vars(module).update(is_installed=_is_installed, get_installed_path=_installed_path)


def install() -> None:
    register_post_import_hook(_patch, "mmengine.config.config")
