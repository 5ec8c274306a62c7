"""The ops bridge: a stand-in for ``mmcv._ext``, on torchvision's kernels and plain PyTorch.

mmdet 3.3 refuses mmcv 2.2, mmcv 2.1 does not compile against current PyTorch, and mmdet cannot be
imported without the compiled module. Delete this when a compiled mmcv installs with pip again.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NoReturn

NAME = "mmcv._ext"
_FAMILIES = ("deform_attention", "deform_conv", "focal_loss", "nms", "roi")


class MissingOpError(NotImplementedError):
    """An error for an op that the bridge lacks. Its argument is the op's name."""

    def __str__(self) -> str:
        return (
            f"This model needs mmcv's compiled op '{self.args[0]}', which acshift-mm's ops bridge "
            "lacks. Use an environment with compiled mmcv: conda create -n mmdet -c conda-forge "
            'python=3.10 mmcv=2.1.0 torchvision "numpy<2"'
        )


def _missing(op: str) -> Callable[..., NoReturn]:
    """Return a stub that fails only when called: mmcv looks up every op as it is imported."""
    if op.startswith("__"):
        raise AttributeError(op)

    def fail(*args: Any, **kwargs: Any) -> NoReturn:
        raise MissingOpError(op)

    return fail


def ops() -> dict[str, Callable[..., Any]]:
    """Return the bridge's functions, under the compiled module's names."""
    modules = [import_module(f"{__name__}.{family}") for family in _FAMILIES]
    return {name: getattr(module, name) for module in modules for name in module.__all__}


class _Bridge:
    """An importer of ``mmcv._ext``. It is last on ``sys.meta_path``, so a compiled one wins."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == NAME else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(ops(), __getattr__=_missing)
        # mmcv's collect_env asks for these, and prints "n/a" where it has no compiled module.
        for name in ("get_compiler_version", "get_compiling_cuda_version"):
            setattr(module, name, lambda: "n/a")


def install() -> None:
    sys.meta_path.append(_Bridge())


def in_use() -> bool:
    spec = find_spec(NAME)
    return spec is not None and isinstance(spec.loader, _Bridge)
