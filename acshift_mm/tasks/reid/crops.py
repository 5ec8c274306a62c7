"""Pictures of people, and the three splits of a re-ID data set."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from ...data.image_check import check_images
from ...data.images import read_image
from ...errors import InputError, format_list
from ...messages import progress, table

JUNK = -1  # The identity of crops that count neither as right nor as wrong.
# Train, query and gallery images of the public protocols.
PROTOCOLS = {
    "CUHK03 detected": (7365, 1400, 5332),
    "CUHK03 labeled": (7368, 1400, 5328),
    "Market-1501": (12936, 3368, 15913),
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

    def check(self, training: bool) -> None:
        """Refuse unusable splits, and decode each image in use to find corrupt ones early."""
        trained = {crop.identity: crop.name for crop in self.train}
        if both := {c.identity: c.name for c in self.query + self.gallery if c.identity in trained}:
            identity, name = next(iter(both.items()))
            raise InputError(
                f"Identity {format_list(both)} is in both train and test ({trained[identity]} and "
                f"{name}). Keep each person on one side, under a number of their own."
            )
        if self.unmatched() == len(self.query):
            raise InputError(
                f"No query in {self.source} has a match from another camera in the gallery, so "
                "there is nothing to score."
            )
        names = [c.name for c in (self.train if training else []) + self.query + self.gallery]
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

    def hold_out(self, count: int) -> "Splits":
        """Score on ``count`` training identities, always the same, with a query per camera."""
        identities = sorted({crop.identity for crop in self.train})
        if not 0 < count < len(identities):
            raise InputError(f"data.held_out={count}, and train has {len(identities)} identities.")
        held = set(random.Random(0).sample(identities, count))
        rest = [crop for crop in self.train if crop.identity in held]
        query = {(crop.identity, crop.camera): crop for crop in rest}
        return replace(
            self,
            train=[crop for crop in self.train if crop.identity not in held],
            query=list(query.values()),
            gallery=[crop for crop in rest if query[crop.identity, crop.camera] != crop],
        )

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
            unmatched_queries=self.unmatched(),
        )

    def __str__(self) -> str:
        rows = [
            [name, *map(str, (len(crops), *(len({c[i] for c in crops}) for i in (1, 2))))]
            for name, crops in self._named().items()
        ]
        return (
            f"{self.source}\n{table([['', 'images', 'identities', 'cameras'], *rows])}\n"
            f"{self.unmatched()} queries have no match in another camera, and are not scored."
        )
