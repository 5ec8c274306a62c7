"""On torch 2.6 and later, torchreid cannot load what its engine saves: rank-1 is a NumPy number.

Its ``resume_from_checkpoint`` and ``load_pretrained_weights`` get our reader, which runs no code
from a file. Delete this when torchreid saves plain types.
"""

import pickle
from collections.abc import Callable
from pathlib import Path

import torch

from .safe_pickle import load_file
from .torchreid_layouts import extend_tool


def _load_checkpoint(original: Callable[..., object], fpath: str | Path | None) -> object:
    if fpath is None or not (path := Path(fpath).expanduser()).is_file():
        return original(fpath)
    try:
        return load_file(path)
    except pickle.UnpicklingError:  # The user may have told PyTorch to trust the file.
        return original(fpath)


def install() -> None:
    if torch.__version__ >= "2.6":
        extend_tool("load_checkpoint", _load_checkpoint)
