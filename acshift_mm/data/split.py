"""Hold images out for validation by a hash of their names, so that adding images moves none."""

import hashlib
import math
import os
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import PureWindowsPath

from ..errors import InputError
from ..messages import say
from ..tree import Settings
from .image_files import folded

DEFAULT_SHARE = 0.2
_MARKS = 16
# Gives the hashes by which a checkpoint knows the images of a path again.
Marks = Callable[[str], Iterable[int]]


def stable_hash(text: str) -> int:
    """Return 48 bits that are the same in every run and on every machine."""
    return int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()[:6], "big")


def position(path: str) -> float:
    """Return an image's place from 0 to 1. Images below a split's share are held out.

    Folder, suffix and letter case do not count, nor what Roboflow adds to its copies of a photo.
    """
    stem = re.sub(r"\.rf\.\w+$", "", PureWindowsPath(path).stem)
    return stable_hash(folded(stem)) / 2**48


def share_above(place: float) -> float:
    """Return the least share of six decimals that holds out what has this position."""
    return math.floor(place * 1e6 + 1) / 1e6


def _by_name_and_size(path: str) -> list[int]:
    return [stable_hash(f"{position(path)} {os.path.isfile(path) and os.path.getsize(path)}")]


@dataclass(frozen=True)
class Split:
    """The paths of a data set's images, of which ``share`` is held out."""

    share: float
    paths: Collection[str]
    marks: Marks = _by_name_and_size

    def side(self, held_out: bool) -> list[str]:
        return [path for path in self.paths if (position(path) < self.share) == held_out]

    def recorded(self) -> Settings:
        """Return the share, and hashes of a few training images by which to know this data."""
        marks = sorted(mark for path in self.side(False) for mark in self.marks(path))
        return dict(share=self.share, marks=marks[:_MARKS])

    def listed(self) -> Settings:
        return dict(share=self.share, train=self.side(False), val=self.side(True))


def split_for(
    paths: Collection[str],
    asked: float | None,
    recorded: Settings,
    training: bool,
    marks: Marks = _by_name_and_size,
) -> Split | None:
    """Split data that has no split of its own. Return None if a test is to score all of it.

    Args:
        paths: The images.
        asked: ``--split``.
        recorded: The split of the loaded model's training, which holds again on the same data.
        training: Whether the run trains.
        marks: What tells this data from other data.
    """
    found = (mark for path in paths for mark in marks(path))
    is_known = recorded and not set(recorded["marks"]).isdisjoint(found)
    known = recorded["share"] if is_known else None
    if asked and known and asked > known:
        raise InputError(
            f"The model was trained on this data with --split {known:g}, so --split {asked:g} "
            "would score it on its training images. Leave out --split."
        )
    share = asked or known or (DEFAULT_SHARE if training else None)
    return Split(share, paths, marks) if share else None


def with_both_sides(split: Split, labelled: Collection[str], training: bool) -> Split:
    """Widen a training's share until it holds one of the ``labelled`` images, and announce it."""
    places, share = sorted(map(position, labelled)) or [0.0], split.share
    if training:
        share = max(share, share_above(places[0]))
    if places[0] >= share or (training and places[-1] < share):
        raise InputError(
            f"--split {share:g} leaves one side without any of the {len(labelled)} labelled "
            "images. It is the share for validation. Choose another, or label more images."
        )
    say(f"The data has no split, so a share of {share:g} is held out by file name (--split).")
    return replace(split, share=share)
