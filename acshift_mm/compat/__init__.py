"""One file per upstream fault. Nothing outside this package patches another library."""

from . import mmcv_ops, package_paths
from .missing_libraries import explained_imports

__all__ = ["explained_imports", "install"]


def install() -> None:
    mmcv_ops.install()
    package_paths.install()
