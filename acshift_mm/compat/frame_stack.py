"""CPython 3.11 keeps frames in chunks of 16 kB, and unmaps a chunk whenever it empties.

Deep code that keeps calling across a chunk's end, as PyTorch's exporter does, then pays a page
fault for each call. Delete this when the oldest Python that we support keeps a spare chunk.
"""

from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")


def in_one_chunk(work: Callable[[], Result]) -> Result:
    """Return ``work()``, whose frames get a megabyte that stays mapped."""
    return work()


# A frame of just over 1 MB gets a chunk of 2 MB, and leaves the rest to the frames above it.
in_one_chunk.__code__ = in_one_chunk.__code__.replace(co_stacksize=2**17)
