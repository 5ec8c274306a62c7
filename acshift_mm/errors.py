"""The exceptions that stand for a user's mistake."""

import textwrap
from collections.abc import Iterable

from .urls import without_secrets


class InputError(ValueError):
    """Bad arguments, files or settings. The command line prints it without a traceback."""

    def __init__(self, message: str) -> None:
        # A DataLoader raises its worker's error anew, with the whole traceback as the message.
        message = message.rpartition(f"{__name__}.{type(self).__name__}: ")[2]
        super().__init__(without_secrets(message.rstrip()))


class ImageError(InputError):
    """An image that cannot be read. It can turn up in the middle of a run."""


class DivergedError(InputError):
    """The loss of a training run is no longer finite."""


def first_line(error: BaseException) -> str:
    """Return what another library's error says, short enough for a message of ours."""
    line = without_secrets(str(error)).strip().partition("\n")[0].rstrip(".")
    return textwrap.shorten(
        line, 300, placeholder=" …", break_long_words=False, break_on_hyphens=False
    )


def format_list(items: Iterable[object], limit: int = 4) -> str:
    """List the first few of ``items`` for a message."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest
