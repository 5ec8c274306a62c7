"""Open checkpoints without running code from them.

mmengine pickles ``HistoryBuffer``, NumPy arrays and ``getattr`` beside the weights, so
``weights_only=True`` refuses its files, and allowing ``getattr`` would allow anything. Inert
placeholders are allowed under those names instead. Delete this when mmengine's checkpoints hold
plain types only.

PyTorch before 2.6 cannot be given such names, and its reader knows pickle protocol 2 alone. For
those cases this module is a ``pickle_module`` with the same placeholders.
"""

import pickle
import sys
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import IO

import torch

_MMENGINE_BOOKKEEPING = (
    "mmengine.logging.history_buffer.HistoryBuffer",
    "builtins.getattr",
    *(f"numpy.{name}" for name in ("ndarray", "dtype")),
    *(f"numpy.{c}.multiarray.{n}" for c in ("core", "_core") for n in ("_reconstruct", "scalar")),
)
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

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()

    def __setstate__(self, state: object) -> None:
        pass


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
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


def load(file: IO[bytes], encoding: str = "ASCII") -> object:
    return Unpickler(file, encoding=encoding).load()


def load_file(path: Path) -> object:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            # torch.load hands such a file to torch.jit.load, past any unpickler.
            if any(name.lower().endswith("/constants.pkl") for name in archive.namelist()):
                raise pickle.UnpicklingError("it is a TorchScript program")
    if torch.__version__ >= "2.6":
        placeholders = torch.serialization.safe_globals([(Inert, n) for n in _MMENGINE_BOOKKEEPING])
        with placeholders, suppress(pickle.UnpicklingError), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected pickle protocol")
            return torch.load(path, map_location="cpu", weights_only=True)
    this_module = sys.modules[__name__]
    return torch.load(path, map_location="cpu", pickle_module=this_module, weights_only=False)
