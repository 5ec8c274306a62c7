"""On a full disk, every log line and TensorBoard's thread print a traceback.

The run meets the same error when it saves, and reports it then. Delete this when they fail quietly.
"""

import errno
import logging
import threading

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


def hide_failed_logs() -> None:
    def report(failure: threading.ExceptHookArgs) -> None:
        if not (isinstance(error := failure.exc_value, OSError) and error.errno in _DISK_FULL):
            threading.__excepthook__(failure)

    logging.raiseExceptions, threading.excepthook = False, report
