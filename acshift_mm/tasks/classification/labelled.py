"""What each source of labelled images is read into."""

from dataclasses import dataclass, field

import numpy as np

from ...data.limits import MAX_CLASSES
from ...errors import InputError


@dataclass(frozen=True)
class Labelled:
    """Images (paths or RGB arrays) with labels, which are bare numbers without ``classes``."""

    images: list[str] | np.ndarray
    labels: list[int]
    classes: list[str] | None
    notes: list[str] = field(default_factory=list)


def check_index(index: float, images: int, place: str) -> None:
    """Refuse a class index past the limit, unless there are enough images to make it plausible."""
    if index >= max(MAX_CLASSES, images):
        raise InputError(
            f"{place} has the class index {index:.0f}, and the limit is {MAX_CLASSES - 1:,}. Count "
            "the classes from 0, or give them names that are no numbers."
        )
