"""A gallery of known people, with one folder each, and the name that it gives an embedding."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from ...data.image_check import check_images
from ...data.image_files import folded, list_images
from ...data.overlap import digest
from ...errors import InputError
from ...tasks.reid import strangers
from ...tasks.reid.folders import SPLIT_FOLDERS
from ...tasks.reid.identities import is_camera_folder
from ...tasks.reid.ranking import distance_rows

_LAYOUT = "A gallery has one folder of photos for each person, under that person's name."


def _folders(root: Path) -> dict[Path, str]:
    """Return the name of the folder that each photo is in, directly below ``root``."""
    places = {photo: photo.relative_to(root).parts for photo in list_images([root])}
    for photo, place in places.items():
        if len(place) < 2:
            raise InputError(f"{photo} is in no person's folder. {_LAYOUT}")
        if folded(place[0]) in SPLIT_FOLDERS:
            raise InputError(f"{root / place[0]} is a data set's split, not a person. {_LAYOUT}")
    first, *others = {place[0] for place in places.values()}
    if not (others or any(len(p) == 2 or is_camera_folder(p[1]) for p in places.values())):
        raise InputError(f"{root / first} holds only folders. If those are the people, name it.")
    return {photo: place[0] for photo, place in places.items()}


def named_photos(roots: Sequence[Path]) -> dict[Path, str]:
    """Return each photo's person. Folders whose names differ only in letter case are one person."""
    spelt: dict[str, str] = {}
    found = (pair for root in roots for pair in _folders(root.expanduser()).items())
    photos = {photo: spelt.setdefault(folded(name), name) for photo, name in found}
    check_images(list(photos), decode=True)
    originals: dict[str, Path] = {}
    for photo, name in photos.items():
        if photos[original := originals.setdefault(digest(str(photo)), photo)] != name:
            raise InputError(f"{original} and {photo} are the same image. Keep it under one name.")
    return photos


class Gallery:
    """The embeddings of known people's photos, with the name of each."""

    def __init__(self, embeddings: Sequence[np.ndarray], names: Sequence[str]) -> None:
        self.embeddings, self.names = torch.from_numpy(np.stack(embeddings)), names

    def max_distance(self, validated: Sequence[float]) -> float:
        """Return the validation data's threshold for so many photos, or a lower one of its own.

        In another place than a model was trained in, everyone looks more alike to it. The
        gallery's people show by how much, as each is a stranger to the others.
        """
        people = np.unique(self.names, return_inverse=True)[1].tolist()
        own = strangers.max_distances(self.embeddings, self.embeddings, people, people)
        return min([strangers.for_gallery(validated, len(people)), *own[-1:]])

    def nearest(self, embeddings: Sequence[np.ndarray]) -> list[tuple[str, float]]:
        """Return the name of each embedding's nearest photo, and their distance."""
        asked = torch.from_numpy(np.stack(embeddings))
        rows = (row for chunk in distance_rows(asked, self.embeddings) for row in chunk)
        return [(self.names[row.argmin()], float(row.min())) for row in rows]
