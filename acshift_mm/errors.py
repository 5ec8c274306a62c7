"""The exceptions that stand for a user's mistake."""

from collections.abc import Iterable


class InputError(ValueError):
    """Bad arguments, files or settings. The command line prints it without a traceback."""

    def __init__(self, message: str) -> None:
        # A DataLoader raises its worker's error anew, with the whole traceback as the message.
        super().__init__(message.rpartition(f"{__name__}.{type(self).__name__}: ")[2].rstrip())


class ImageError(InputError):
    """An image that cannot be read. It can turn up in the middle of a run."""


def format_list(items: Iterable[object], limit: int = 4) -> str:
    """The first few of ``items``, for a message."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest
