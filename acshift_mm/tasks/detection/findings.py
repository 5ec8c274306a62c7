"""What a check of an annotation file has to tell."""

import math
from pathlib import Path
from typing import Any

from ...errors import InputError, format_list


class Findings:
    """Collects repairs by cause, so that a fault in every entry takes one line."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries: dict[str, list[str]] = {}
        self.changed = False
        self.dropped = False

    def error(self, entry: str, cause: str) -> InputError:
        return InputError(f"{self.path}: {entry} {cause}")

    def note(self, entry: str, cause: str) -> None:
        self.entries.setdefault(cause, []).append(entry)

    def repair(self, entry: str, cause: str) -> None:
        self.note(entry, cause)
        self.changed = True

    def drop(self, entry: str, cause: str) -> None:
        """For what mmdet leaves out of training by itself, though not out of scoring."""
        self.note(entry, cause)
        self.dropped = True

    def lines(self) -> list[str]:
        return [
            f"{self.path}: {format_list(names, 3)}: {cause}"
            for cause, names in self.entries.items()
        ]


def as_id(value: Any) -> Any:
    """``1``, ``1.0`` and ``"1"`` are one id. Anything but a number or a string is none."""
    if type(value) is int:
        return value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str):
        return int(value) if value.strip().isdecimal() else value
    return None


def as_number(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError):
        return None
    return number if math.isfinite(number) else None
