"""Read a checkpoint of any origin into one shape, without running code from it."""

from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from ..compat import safe_pickle
from ..errors import InputError
from .fetch import fetch

FORMAT_VERSION = 1
# What we record in a checkpoint stands under checkpoint["meta"][META_KEY].
META_KEY = "acshift_mm"


def _load(path: Path) -> Any:
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    return safetensors.torch.load_file(path) if is_safetensors else safe_pickle.load_file(path)


def read_checkpoint(source: str | Path) -> dict[str, Any]:
    """The checkpoint, with its tensors under ``state_dict`` and a ``meta`` dict beside them."""
    path = fetch(source)
    try:
        loaded = _load(path)
    except Exception as error:  # A damaged file can fail at any depth of the reader.
        reason = str(error).partition("\n")[0].partition(". ")[0][:160] or "it ends early"
        raise InputError(
            f"{path} is not a whole checkpoint of plain weights: {reason}. If it was cut short, "
            "delete it and download or copy it again."
        ) from error
    if not isinstance(loaded, dict):
        raise InputError(f"{source} holds a {type(loaded).__name__}, not a state dict.")
    holder = next(
        (k for k in ("state_dict", "model", "model_state_dict") if isinstance(loaded.get(k), dict)),
        None,
    )
    checkpoint = dict(loaded) if holder else {}
    tensors = checkpoint.pop(holder) if holder else loaded
    checkpoint["state_dict"] = {
        str(key).removeprefix("module."): value
        for key, value in tensors.items()
        if isinstance(value, Tensor)
    }
    if not checkpoint["state_dict"]:
        raise InputError(f"{source} holds no weights.")
    checkpoint["meta"] = dict(checkpoint.get("meta") or {})
    version = record_of(checkpoint).get("format_version", FORMAT_VERSION)
    if version > FORMAT_VERSION:
        raise InputError(
            f"{source} has checkpoint format {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade acshift-mm."
        )
    return checkpoint


def record_of(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """What acshift-mm recorded in ``checkpoint``. Empty for other programs' files."""
    return checkpoint["meta"].get(META_KEY, {})
