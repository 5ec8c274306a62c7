"""Open checkpoints without running code from them.

mmengine pickles ``HistoryBuffer``, NumPy arrays and ``getattr`` beside the weights, so
``weights_only=True`` refuses its files, and allowing ``getattr`` would allow anything. This module
is a ``pickle_module`` for ``torch.load`` that builds tensors and plain containers, builds inert
placeholders for that bookkeeping, and refuses the rest. Delete it when mmengine's checkpoints load
with ``weights_only=True``.
"""

import pickle
import zipfile
from pathlib import Path
from typing import IO, Any

import torch

_BUILT = {
    "collections": {"OrderedDict", "Counter"},
    "builtins": {"set", "frozenset"},
    "__builtin__": {"set", "frozenset"},
    "torch": {"Size"},
    "torch._utils": {"_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_parameter"},
}
_INERT_PACKAGES = {"mmengine", "mmcv", "numpy", "argparse", "pathlib", "_codecs", "collections"}
_INERT_BUILTINS = {"getattr", "bytes", "bytearray", "slice", "range", "xrange"}


class Inert(dict):
    """Takes whatever a pickle hands to an object, and does nothing with it."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def __setstate__(self, state: Any) -> None:
        pass


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name in _BUILT.get(module, ()):
            return super().find_class(module, name)
        if module == "torch" and isinstance(vars(torch).get(name), torch.dtype):
            return vars(torch)[name]
        builtin = module in ("builtins", "__builtin__") and name in _INERT_BUILTINS
        if builtin or module.partition(".")[0] in _INERT_PACKAGES:
            # A class of its own each time, because a pickle can set attributes on it.
            return type("Inert", (Inert,), {})
        raise pickle.UnpicklingError(
            f"it holds the Python object {module}.{name}, and loading that could run code"
        )


def load(file: IO[bytes], **kwargs: Any) -> Any:
    return Unpickler(file, **kwargs).load()


def load_file(path: Path) -> Any:
    from . import safe_pickle

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            # torch.load hands such a file to torch.jit.load, past any unpickler.
            if any(name.lower().endswith("/constants.pkl") for name in archive.namelist()):
                raise pickle.UnpicklingError("it is a TorchScript program")
    return torch.load(path, map_location="cpu", pickle_module=safe_pickle, weights_only=False)
