"""mmengine's ``CheckpointHook`` deletes the old checkpoint before it writes the new one.

With ``max_keep_ckpts=1`` or ``save_best``, a kill in between loses both. It also deletes by the
absolute path that a resumed checkpoint holds, which may be another run's file. Delete this when
the hook saves first and stays in its own folder.
"""

from collections.abc import Callable
from pathlib import Path

from mmengine.hooks import CheckpointHook


class _Backend:
    def __init__(self, backend: object, remove: Callable[[Path], None]) -> None:
        self._backend, self._remove = backend, remove

    def __getattr__(self, name: str) -> object:
        return getattr(self._backend, name)

    def remove(self, path: str) -> None:
        self._remove(Path(path))


def redirect_removals(hook: CheckpointHook, remove: Callable[[Path], None]) -> None:
    """After its ``before_train``, make ``hook`` hand its deletions to ``remove``."""
    hook.file_backend = _Backend(hook.file_backend, remove)
