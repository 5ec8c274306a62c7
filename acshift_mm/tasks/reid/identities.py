"""Tell who is in each image, and which camera took it, from the names of files or of folders."""

import re
from collections.abc import Sequence
from pathlib import Path

from ...data.image_files import folded, images_in
from ...data.overlap import digest
from ...data.split import stable_hash
from ...errors import InputError
from ...messages import say
from .crops import JUNK, Crop, Splits

_NAME = re.compile(r"(-1|\d{1,18})_c(\d{1,18})(?!\d)", re.IGNORECASE)
_NUMBER = re.compile(r"-1|[0-9]{1,18}")
_CAMERA = re.compile(r"(?<![a-z0-9])(?:c|cam|camera)[ _-]?([0-9]{1,3})(?![0-9])", re.IGNORECASE)
# Each image, with its path's parts below the folder of its split.
_Places = dict[Path, tuple[str, ...]]


def named_crop(path: Path) -> Crop | None:
    """Return a crop with the identity and camera that the file's name gives, or None."""
    match = _NAME.match(path.name)
    return Crop(str(path), int(match[1]), int(match[2])) if match else None


def _by_file_names(places: _Places) -> list[Crop]:
    named = {path: crop for path in places if (crop := named_crop(path))}
    if unnamed := [path for path in places if path not in named]:
        raise InputError(
            f"{min(unnamed, key=lambda path: len(path.parts))} is not named IDENTITY_cCAMERA…, as "
            "0002_c1_7.jpg is. Name all images so, or put all into one folder for each person."
        )
    first_of_name: dict[str, Path] = {}
    for path, crop in named.items():
        if (first := first_of_name.setdefault(path.name, path)) != path:
            raise InputError(
                f"{first} and {path} have one name, which makes them identity {crop.identity}. "
                "Rename one, or if each folder is a person, take the leading numbers off the names."
            )
    return list(named.values())


def _identity(folder: str) -> int:
    return int(folder) if _NUMBER.fullmatch(folder) else stable_hash(folded(folder))


def is_camera_folder(name: str) -> bool:
    return bool(_CAMERA.search(name))


def _camera(place: tuple[str, ...]) -> int | None:
    """Return the camera of a subfolder in a person's folder, or else of a name like cam2_7.jpg."""
    if match := _CAMERA.search(place[1]):
        return int(match[1])
    return stable_hash(folded(place[1])) if len(place) > 2 else None


def _cameras(places: _Places) -> dict[Path, int] | None:
    """Return each image's camera, or None unless all have one and someone is seen by two."""
    cameras = {path: n for path, place in places.items() if (n := _camera(place)) is not None}
    if cameras and (lacking := next((path for path in places if path not in cameras), None)):
        say(f"Note: {lacking} names no camera, so those of the other images are not used.")
        return None
    views = {(_identity(places[path][0]), camera) for path, camera in cameras.items()}
    return cameras if len(views) > len({identity for identity, _ in views}) else None


def _without_junk(crops: list[Crop], folder: Path | None) -> list[Crop]:
    kept = [crop for crop in crops if crop.identity != JUNK]
    if len(kept) < len(crops):
        say(f"{folder}: {len(crops) - len(kept)} junk images, of identity -1, are left out.")
    return kept


def read_folders(source: Path, folders: Sequence[Path | None]) -> Splits:
    """Read the train, query and gallery folders, of which any may be missing."""
    sides = [{p: p.relative_to(f).parts for p in images_in(f)} if f else {} for f in folders]
    places = {path: place for side in sides for path, place in side.items()}
    most_are_named = 2 * sum(bool(_NAME.match(path.name)) for path in places) > len(places)
    if most_are_named or any(len(place) == 1 for place in places.values()):
        crops, people, has_cameras = list(map(_by_file_names, sides)), {}, True
    else:
        cameras = _cameras(places)
        # Without cameras each photo is one, so that neither it nor a copy counts as its match.
        views = cameras or {path: stable_hash(digest(str(path))) for path in places}
        crops = [[Crop(str(p), _identity(side[p][0]), views[p]) for p in side] for side in sides]
        people = {_identity(name): name for name, *_ in places.values()}
        people = {key: name for key, name in people.items() if not _NUMBER.fullmatch(name)}
        has_cameras = bool(cameras)
    train, query, gallery = map(_without_junk, crops, folders)
    return Splits(source, train, query, gallery, people=people, has_cameras=has_cameras)
