"""Find the images that are both trained and scored on, also as copies under other names."""

import hashlib
import os
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

# A file, or an array of pixels.
Source = str | np.ndarray
# Of a larger training set, reading every file of a matching size would take many minutes.
_COPIES_UP_TO = 200_000


def digest(image: Source) -> str:
    content = Path(image).read_bytes() if isinstance(image, str) else image.tobytes()
    return hashlib.sha256(content).hexdigest()[:16]


def _size(image: Source) -> int:
    return os.path.getsize(image) if isinstance(image, str) else image.nbytes


def _are_here(images: Iterable[Source]) -> list[Source]:
    return [image for image in images if not isinstance(image, str) or os.path.isfile(image)]


def among(scored: Iterable[Source], digests: Collection[str]) -> list[str]:
    """Return the digest of each scored image that has one of ``digests``."""
    return [each for each in map(digest, _are_here(scored) if digests else ()) if each in digests]


def trained_on(scored: Collection[Source], trained: Collection[Source]) -> list[str]:
    """Return the digest of each scored image that is among the trained ones."""
    if len(trained) > _COPIES_UP_TO:
        paths = {os.path.abspath(image) for image in scored if isinstance(image, str)}
        trained = [t for t in trained if isinstance(t, str) and os.path.abspath(t) in paths]
    sizes = set(map(_size, _are_here(scored)))
    return among(scored, {digest(image) for image in _are_here(trained) if _size(image) in sizes})
