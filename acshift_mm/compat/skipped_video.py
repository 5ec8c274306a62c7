"""FFmpeg skips a broken part of a Matroska, WebM, FLV or WMV file, and says so only in its log.

Delete this when those readers return an error there, or mark the next packet as corrupt.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from av import logging

_READERS = ("matroska,webm", "flv", "asf")


@contextmanager
def logged_damage() -> Iterator[Callable[[], bool]]:
    """Give a function that tells whether one of those readers has logged an error in this block."""
    level, skips = logging.get_level(), logging.get_skip_repeated()
    logging.set_level(logging.ERROR)
    logging.set_skip_repeated(False)
    try:
        with logging.Capture(local=False) as entries:
            yield lambda: any(source in _READERS for _, source, _ in entries)
    finally:
        logging.set_level(level)
        logging.set_skip_repeated(skips)
