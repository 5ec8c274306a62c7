"""On torch 2.6 and later, mmengine cannot load the checkpoints that it saves.

This lets other people's scripts load them, without the loss curves and without running code from
them. Delete it together with ``safe_pickle``.
"""

from pathlib import Path
from types import ModuleType
from typing import Any

from .import_hooks import when_imported


def _load(filename: str, map_location: Any = None) -> Any:
    from .safe_pickle import load_file

    checkpoint = load_file(Path(filename).expanduser())
    if "message_hub" in checkpoint:
        checkpoint["message_hub"]["log_scalars"] = {}
    return checkpoint


def _register(checkpoint: ModuleType) -> None:
    checkpoint.CheckpointLoader.register_scheme("", _load, force=True)


def install() -> None:
    when_imported("mmengine.runner.checkpoint", _register)
