"""How a run reads an annotation file, and what a check of that file has to tell."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ...errors import InputError, format_list
from ...tree import Settings

# An image, an annotation or a category, with whatever values the user's file holds.
Entry = Settings
Id = int | str
# pycocotools puts ids into arrays of floats.
MAX_ID = 2**53
_WHOLE_NUMBER = re.compile(r"\s*(-?\d{1,99})(\.0*)?\s*")


@dataclass(frozen=True)
class Reading:
    """What the config and the flags say about a file."""

    masks: bool
    ignore_exif: bool = False
    crowds_as_objects: bool = False
    # Whether training cuts boxes off at the image's edge.
    clips_boxes: bool = True
    # Whether every image is decoded, and not only its header read.
    scored: bool = True
    skips_damaged: bool = False
    raw_pixels: bool = False


class Findings:
    """Collects repairs by cause, so that a fault in every entry takes one line."""

    def __init__(self, path: Path, origins: Mapping[int, str]) -> None:
        self.path, self.origins = path, origins
        self.entries: dict[str, list[str]] = {}
        self.changed = False
        self.changed_for_scoring = False
        # The shortest run and the sum of the compressed masks that are about to be checked.
        self.measured: dict[str, tuple[int, int]] = {}

    def error(self, entry: str | Entry, cause: str) -> InputError:
        return InputError(f"{self.path}: {self._name(entry)} {cause}")

    def note(self, entry: str | Entry, cause: str) -> None:
        self.entries.setdefault(cause, []).append(self._name(entry))

    def repair(self, entry: str | Entry, cause: str) -> None:
        self.note(entry, cause)
        self.changed = True

    def repair_for_scoring(self, entry: str | Entry, cause: str) -> None:
        """Note a repair that makes no difference to mmdet's training: only scoring needs a copy."""
        self.note(entry, cause)
        self.changed_for_scoring = True

    def lines(self) -> list[str]:
        return [
            f"{self.path}: {format_list(names, 3)}: {cause}"
            for cause, names in self.entries.items()
        ]

    def _name(self, entry: str | Entry) -> str:
        if isinstance(entry, str):
            return entry
        if self.origins:
            return self.origins[entry["id"]].removeprefix(os.path.join(self.path, ""))
        return f"annotation {entry.get('id')!r:.40} of image {entry.get('image_id')!r:.80}"


def as_id(value: object) -> Id | None:
    """Return one id for ``1``, ``1.0`` and ``"1"``, and None if it is no whole number or string."""
    if type(value) is int:
        return value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str):
        return int(match[1]) if (match := _WHOLE_NUMBER.fullmatch(value)) else value
    return None


def is_plain_id(value: object) -> bool:
    return type(value) is int and abs(value) < MAX_ID


def as_number(value: object) -> float | None:
    """Return a value as a finite number, also from text, or None if it is not one."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None
