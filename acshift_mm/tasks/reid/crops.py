"""Pictures of people, and the three splits of a re-ID data set."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from ...data.image_check import check_images
from ...data.images import read_image
from ...data.split import stable_hash
from ...errors import InputError, format_list
from ...messages import progress, table

JUNK = -1  # The identity of crops that count neither as right nor as wrong.
# Train, query and gallery images of the public protocols.
PROTOCOLS = {
    "CUHK03 detected": (7365, 1400, 5332),
    "CUHK03 labeled": (7368, 1400, 5328),
    "Market-1501": (12936, 3368, 15913),
    "MSMT17": (32621, 11659, 82161),
    "VeRi-776": (37778, 1678, 11579),
}


class Crop(NamedTuple):
    """One image of a person, as torchreid lists it."""

    name: str
    identity: int
    camera: int


@dataclass(frozen=True)
class Splits:
    source: Path
    train: list[Crop]
    query: list[Crop]
    gallery: list[Crop]
    read: Callable[[str], Image.Image] = read_image
    # The identities that have a folder's name and not a number.
    people: Mapping[int, str] = field(default_factory=dict)
    has_cameras: bool = True

    def person(self, identity: int) -> str:
        return self.people.get(identity, str(identity))

    def anonymous(self, identities: Iterable[int]) -> list[str]:
        """Return what a checkpoint keeps. A named person's entry hashes all the others' names too,
        so that it cannot confirm a guess of one name.
        """
        everyone = stable_hash(str(trained := sorted(identities)))
        return [str(stable_hash(f"{everyone} {n}") if n in self.people else n) for n in trained]

    @property
    def _other_view(self) -> str:
        return "another camera" if self.has_cameras else "another photo"

    def check(self, training: bool) -> None:
        """Refuse unusable splits, and decode each image in use to find corrupt ones early."""
        trained = {crop.identity: crop.name for crop in self.train}
        if both := {c.identity: c.name for c in self.query + self.gallery if c.identity in trained}:
            identity, name = next(iter(both.items()))
            raise InputError(
                f"Identity {format_list(list(map(self.person, both)))} is in both train and test "
                f"({trained[identity]} and {name}). Keep each person on one side, under a number "
                "or a name of their own."
            )
        if self.unmatched() == len(self.query):
            raise InputError(
                f"No query in {self.source} has a match from {self._other_view} in the gallery, "
                "so there is nothing to score."
            )
        if len({crop.identity for crop in self.gallery}) == 1 and self.query == self.gallery:
            raise InputError(f"{self.source} has one identity to score, so no match can be wrong.")
        used = (self.train if training else []) + self.query + self.gallery
        names = list(dict.fromkeys(crop.name for crop in used))
        if self.read is read_image:
            check_images(names, decode=True)
            return
        for name in progress(names, "Checking images", len(names)):
            self.read(name)

    def unmatched(self) -> int:
        cameras: dict[int, set[int]] = {}
        for crop in self.gallery:
            cameras.setdefault(crop.identity, set()).add(crop.camera)
        return sum(not cameras.get(crop.identity, set()) - {crop.camera} for crop in self.query)

    def _named(self) -> dict[str, list[Crop]]:
        return dict(train=self.train, query=self.query, gallery=self.gallery)

    def facts(self) -> dict[str, Any]:
        counts = tuple(map(len, self._named().values()))
        protocol = next((name for name, known in PROTOCOLS.items() if known == counts), None)
        return dict(
            source=str(self.source),
            **dict(zip(self._named(), counts, strict=True)),
            protocol=protocol,
            subset=protocol is None,
            across_cameras=self.has_cameras,
            unmatched_queries=self.unmatched(),
        )

    def __str__(self) -> str:
        fields = (1, 2) if self.has_cameras else (1,)
        headings = ["", "images", "identities", "cameras"][: 2 + len(fields)]
        rows = [
            [name, *map(str, (len(crops), *(len({c[i] for c in crops}) for i in fields)))]
            for name, crops in self._named().items()
        ]
        return (
            f"{self.source}\n{table([headings, *rows])}\n"
            f"{self.unmatched()} queries have no match in {self._other_view}, and are not scored."
        )
