"""Keep two processes, on one machine or several, from writing to the same place."""

import errno
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease

from .messages import say

# Its holder renews a lease every ten seconds. One that stays unchanged this long is a dead run's.
_LEASE_SECONDS = 30
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def acquire(path: Path) -> BaseFileLock:
    """Return the held lock, or raise filelock's ``Timeout``. A killed process does not keep it."""
    lock: BaseFileLock = FileLock(path, timeout=0, fallback_to_soft=False)
    try:
        lock.acquire()
    except (NotImplementedError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in _NO_FLOCK:
            raise
        if (marker := path.with_suffix(".lease")).exists():
            say(f"Waiting up to {_LEASE_SECONDS} s to see whether {marker} is a live run's.")
        lock = SoftFileLease(marker, lease_duration=_LEASE_SECONDS, timeout=1.2 * _LEASE_SECONDS)
        lock.acquire()
    return lock
