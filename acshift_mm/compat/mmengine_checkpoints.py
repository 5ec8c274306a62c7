"""On torch 2.6 and later, mmengine cannot load the checkpoints that it saves.

This lets other people's scripts load them, without the loss curves and without running code from
them. Delete it together with ``safe_pickle``.
"""

from pathlib import Path
from types import ModuleType
from typing import Any

from wrapt import register_post_import_hook


def _load(filename: str, map_location: Any = None) -> Any:
    from .safe_pickle import load_file

    checkpoint = load_file(Path(filename).expanduser())
    if isinstance(checkpoint, dict) and "message_hub" in checkpoint:
        checkpoint["message_hub"]["log_scalars"] = {}
    return checkpoint


def _register(checkpoint: ModuleType) -> None:
    checkpoint.CheckpointLoader.register_scheme("", _load, force=True)


def install() -> None:
    register_post_import_hook(_register, "mmengine.runner.checkpoint")
