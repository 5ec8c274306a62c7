"""The one writer of checkpoints. What it writes loads with ``weights_only=True``, on any device."""

import copy
import io
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import DivergedError
from ..files import atomic
from ..tree import NAME_KEYS, Settings, map_texts
from ..urls import without_secrets
from ..version import __version__
from .read import FORMAT_VERSION, META_KEY, State


def to_builtin_types(value: object) -> Any:
    """Convert ``value`` to containers, numbers, text and CPU tensors. Other objects become None."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Tensor):
        return value.cpu()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {to_builtin_types(key): to_builtin_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(to_builtin_types, value))
    return str(value) if isinstance(value, PurePath) else None


def all_finite(tensors: Iterable[Tensor]) -> bool:
    return all(bool(t.isfinite().all()) for t in tensors if t.is_floating_point())


def with_record(meta: Settings, record: Settings) -> Settings:
    """Return ``meta`` with ``record`` in it, as builtin types and without credentials."""
    record = record | dict(format_version=FORMAT_VERSION, version=__version__)
    content = to_builtin_types(meta | {META_KEY: record})
    return map_texts(content, without_secrets, skip=(*NAME_KEYS, "cfg"))


def write_checkpoint(
    path: Path, state_dict: State, record: Settings, meta: Settings, extras: Settings
) -> None:
    """Write finite weights atomically, with their ``record`` and the ``extras`` for resuming."""
    state = copy.copy(state_dict)  # With its _metadata, which holds the modules' versions.
    tensors = {key: v.cpu().contiguous() for key, v in state.items() if isinstance(v, Tensor)}
    if not all_finite(tensors.values()):
        raise DivergedError(
            f"A weight became NaN or infinite, so {path} was not written. The likely cause is too "
            "high a learning rate: lower it, or warm up for longer."
        )
    state.update(tensors)
    content = dict(to_builtin_types(extras), meta=with_record(meta, record))
    # Given a file, torch.save would report a full disk as a RuntimeError that does not say so.
    torch.save(dict(content, state_dict=state), buffer := io.BytesIO())
    with atomic(path) as partial:
        partial.write_bytes(buffer.getbuffer())
