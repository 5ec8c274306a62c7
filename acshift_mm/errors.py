"""The one exception that stands for a user's mistake."""

from collections.abc import Iterable


class InputError(ValueError):
    """Bad arguments, files or settings. The command line prints it without a traceback."""


def format_list(items: Iterable[object], limit: int = 4) -> str:
    """The first few of ``items``, for a message."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest
