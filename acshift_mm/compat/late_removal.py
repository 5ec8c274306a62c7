"""mmengine's ``CheckpointHook`` deletes the old checkpoint before it writes the new one.

With ``max_keep_ckpts=1`` or ``save_best``, a kill in between loses both. Delete this when the hook
saves first.
"""

from typing import Any


class LateRemoval:
    """Takes the place of a hook's file backend, and holds removals back until ``flush``."""

    def __init__(self, hook: Any) -> None:
        self.backend, hook.file_backend = hook.file_backend, self
        self.pending: list[str] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self.backend, name)

    def remove(self, path: str) -> None:
        self.pending.append(path)

    def flush(self, keep: str) -> None:
        while self.pending:
            if (path := self.pending.pop()) != keep:
                self.backend.remove(path)
