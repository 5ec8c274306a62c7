"""What we tell the user about a run, outside the trainer's own log."""

import logging
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from .urls import without_secrets

T = TypeVar("T")
# The starts of other libraries' warnings, about which a user can do nothing.
_HIDDEN_WARNINGS = (
    *("pkg_resources is deprecated", "Cython evaluation", "Image size", "torch.meshgrid:"),
    *("'pin_memory' argument is set", "`torch.cuda.amp.", "`torch.jit.script` is deprecated"),
    *(r"Warning: The \w+ is out of bounds", "Multi-processing start method"),
    "<class .*Visualizer'> instance named of",
)


def rank() -> int:
    """Return the rank in the process group, or 0 without one: a Slurm array's task is no rank."""
    group = sys.modules.get("torch.distributed")
    return group.get_rank() if group and group.is_available() and group.is_initialized() else 0


def is_first_rank() -> bool:
    return rank() == 0


def say(message: str) -> None:
    if is_first_rank():
        print(without_secrets(message), flush=True)


def hide_library_warnings() -> None:
    """Hide library warnings. Call it in our own processes only: importers keep their filters."""
    warnings.filterwarnings("ignore", "|".join(_HIDDEN_WARNINGS))


@contextmanager
def without_logging() -> Iterator[None]:
    """Hides what libraries log, short of errors."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def progress(items: Iterable[T], what: str, count: int) -> Iterable[T]:
    """Wrap ``items`` in a progress bar that appears after two seconds."""
    from tqdm import tqdm

    return tqdm(items, what, count, delay=2, mininterval=1, unit="", disable=not is_first_rank())


def table(rows: Sequence[Sequence[str]]) -> str:
    """Format rows as aligned columns: names to the left, figures to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )
