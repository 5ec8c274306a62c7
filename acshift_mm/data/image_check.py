"""Look at a run's images before it starts, and say what is unusual about them."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import TypeVar

from ..errors import ImageError, format_list
from ..messages import progress, say
from ..parent import exit_with_parent
from .images import Header, read_header

T = TypeVar("T")
# Opening every header of a larger training set would take minutes, so a sample stands for it.
_ALL_UP_TO, _SAMPLE = 200_000, 2_000
_IN_PROCESSES_FROM = 20_000
_NOTES = {
    "deep": "16-bit or float, so each is stretched to 8 bits from its darkest to its brightest",
    "has_frames": "several frames or pages, of which the first is read",
    "has_alpha": "the alpha channel is ignored",
}


def sample_of(count: int) -> range:
    """Return the indices of the training images to check: all, or a sample of a large set."""
    return range(0, count, 1 if count <= _ALL_UP_TO else count // _SAMPLE)


def spread(items: Sequence[T], count: int) -> list[T]:
    """Return up to ``count`` evenly spaced items, as files are often sorted by class."""
    count = min(count, len(items))
    return [items[number * len(items) // count] for number in range(count)]


def _header_or_error(path: str | Path, decode: bool) -> Header | ImageError:
    try:
        return read_header(path, decode)
    except ImageError as error:
        return ImageError(str(error))  # Its traceback would hold the pixels.


def _inspect(paths: Sequence[str | Path], decode: bool) -> Iterator[Header | ImageError]:
    inspect, workers = partial(_header_or_error, decode=decode), min(os.cpu_count() or 1, 8)
    pool: Executor
    if len(paths) > _IN_PROCESSES_FROM:
        pool = ProcessPoolExecutor(workers, get_context("spawn"), exit_with_parent)
    else:  # Decoders release the GIL. Reading a header does not.
        pool = ThreadPoolExecutor(workers if decode else 1)
    try:
        yield from pool.map(inspect, paths, chunksize=256)
    finally:
        pool.shutdown(cancel_futures=True)


def check_images(
    paths: Sequence[str | Path], decode: bool, skip_damaged: bool = False, raw: bool = False
) -> list[Header | None]:
    """Return the headers. Refuse a damaged image, or with ``skip_damaged`` note it and give None.

    ``decode`` proves every pixel. ``raw`` says that the run takes the values as they are stored.
    """
    found = list(progress(_inspect(paths, decode), "Checking images", len(paths)))
    pairs = list(zip(paths, found, strict=True))
    if damaged := [(path, each) for path, each in pairs if isinstance(each, ImageError)]:
        first, others = damaged[0][1], [path for path, _ in damaged[1:]]
        message = f"{first}" + (f" Neither can {format_list(others, 10)}." if others else "")
        if not skip_damaged:
            raise ImageError(message)
        say(f"Skipped {len(damaged)} of {len(paths)} images: {message}")
    for trait, note in () if raw else _NOTES.items():
        if named := [path for path, each in pairs if getattr(each, trait, False)]:
            say(f"Note: {len(named)} of {len(paths)} images ({format_list(named, 2)}): {note}.")
    return [each if isinstance(each, Header) else None for each in found]
