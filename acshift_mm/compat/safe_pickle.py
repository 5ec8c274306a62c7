"""Open checkpoints without running code from them.

mmengine pickles ``HistoryBuffer``, NumPy arrays and ``getattr`` beside the weights, so
``weights_only=True`` refuses its files, and allowing ``getattr`` would allow anything. Inert
placeholders are allowed under those names instead. NumPy's scalars, such as torchreid's rank-1,
become Python's numbers. Delete this when checkpoints hold plain types only.

PyTorch before 2.6 cannot be given such names, and its reader knows neither pickle protocols above 2
nor the tar files of PyTorch 0.1. For those cases this module is a ``pickle_module`` with the same
placeholders.
"""

import pickle
import re
import sys
import tarfile
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np
import torch

_MMENGINE_BOOKKEEPING = (
    "mmengine.logging.history_buffer.HistoryBuffer",
    "builtins.getattr",
    "numpy.ndarray",
    *(f"numpy.{core}.multiarray._reconstruct" for core in ("core", "_core")),
)
_BUILT = {
    "collections": {"OrderedDict", "Counter"},
    "builtins": {"set", "frozenset"},
    "__builtin__": {"set", "frozenset"},
    "torch": {"Size"},
    "torch.nn.parameter": {"Parameter"},
    "torch._utils": {"_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_parameter"},
}
# A tar file names the types of its storages and tensors, and only their dtype is asked for.
_OLD_TYPE = re.compile(r"(Float|Double|Half|Long|Int|Short|Char|Byte)(Storage|Tensor)")
_INERT_PACKAGES = {"mmengine", "mmcv", "numpy", "argparse", "pathlib", "_codecs", "collections"}
_INERT_BUILTINS = {"getattr", "bytes", "bytearray", "slice", "range", "xrange"}
# Python 2 pickled text and bytes alike, and this encoding takes any of them.
_ENCODING = "latin1"


class Inert(dict):
    """A placeholder that takes whatever a pickle hands to an object, and does nothing with it."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()

    def __setstate__(self, state: object) -> None:
        pass


class _Dtype(Inert):
    def __init__(self, code: object = None, *flags: object) -> None:
        self["code"] = code


def _scalar(dtype: _Dtype, content: bytes | str = b"") -> object:
    if not re.fullmatch(r"b1|[iuf][1248]", str(dtype["code"])):
        return None
    content = _encode(content) if isinstance(content, str) else content
    return np.frombuffer(content, dtype["code"]).item()


def _encode(text: str, encoding: str = _ENCODING) -> bytes:
    """Stand in for ``_codecs.encode``, the call as which pickle protocol 2 writes bytes."""
    return text.encode(_ENCODING)


def _stand_ins() -> dict[str, object]:
    """Return new stand-ins for NumPy's dtype and scalars: a pickle can set attributes on them."""
    scalars = (f"numpy.{core}.multiarray.scalar" for core in ("core", "_core"))
    return {"numpy.dtype": type("Dtype", (_Dtype,), {})} | {
        name: lambda *arguments: _scalar(*arguments) for name in scalars
    }


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        if stand_in := _stand_ins().get(f"{module}.{name}"):
            return stand_in
        if (module, name) == ("_codecs", "encode"):
            return lambda *arguments: _encode(*arguments)
        if module in ("torch", "torch.cuda") and (old := _OLD_TYPE.fullmatch(name)):
            return type("Inert", (Inert,), dict(_dtype=vars(torch)[f"{old[1]}Storage"]._dtype))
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


def load(file: IO[bytes], encoding: str = _ENCODING) -> object:
    return Unpickler(file, encoding=encoding).load()


def _is_old_archive(path: Path) -> bool:
    with suppress(tarfile.TarError), tarfile.open(path, "r:") as archive:
        if not all(member.isfile() for member in archive):  # PyTorch unpacks it.
            raise pickle.UnpicklingError("it is an archive of other files")
        return True
    return False


def load_file(path: Path) -> object:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            # torch.load hands such a file to torch.jit.load, past any unpickler.
            if any(name.lower().endswith("/constants.pkl") for name in archive.namelist()):
                raise pickle.UnpicklingError("it is a TorchScript program")
    if not _is_old_archive(path) and torch.__version__ >= "2.6":
        stand_ins = dict.fromkeys(_MMENGINE_BOOKKEEPING, Inert) | _stand_ins()
        allowed: list = [(stand_in, name) for name, stand_in in stand_ins.items()]
        placeholders = torch.serialization.safe_globals(allowed)
        # Python 2's bytes give a ValueError, as this reader takes them for UTF-8.
        with placeholders, suppress(pickle.UnpicklingError, ValueError), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected pickle protocol")
            return torch.load(path, "cpu", weights_only=True)
    return torch.load(path, "cpu", sys.modules[__name__], weights_only=False, encoding=_ENCODING)
