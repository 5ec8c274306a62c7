"""For a child process that must not outlive the command that started it."""

import multiprocessing
import os
import threading


def exit_with_parent() -> None:
    """Exit when the parent ends, even by SIGKILL. Checkpoints are atomic, so none is damaged."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
