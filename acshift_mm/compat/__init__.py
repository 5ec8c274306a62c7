"""One file per upstream fault. Nothing outside this package patches another library."""

from . import (
    find_loader,
    mmcv_ops,
    multimodal_imports,
    outside_masks,
    package_paths,
    spawned_workers,
    telemetry,
)
from .missing_libraries import explained_imports

__all__ = ["explained_imports", "install"]


def install() -> None:
    telemetry.install()
    mmcv_ops.install()
    package_paths.install()
    find_loader.install()
    spawned_workers.install()
    multimodal_imports.install()
    outside_masks.install()
