"""A detector and a re-ID model together, which name each person after a gallery."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL.Image import Image
from torch import Tensor

from ...data.class_names import name_key
from ...data.given_images import Picture, Reading, given_images, to_rgb_image
from ...data.images import read_image, to_bgr
from ...errors import InputError, format_list
from ...messages import progress, say
from ..inference import Naming
from ..opening import open_reid
from ..predictor import Predictor
from ..reid.gallery import Gallery, named_photos
from .predictor import Detections, Detector

_PEOPLE = ("person", "persons", "people", "pedestrian", "pedestrians", "human")
# Width by height. A crop of a standing person is narrower, and a phone's 9:16 photo is wider.
_WIDEST_CROP = 0.55
_BATCH = 32


def _labels_to_name(classes: Sequence[str], asked: Sequence[str]) -> list[int]:
    keys = list(map(name_key, classes))
    if unknown := [name for name in asked if name_key(name) not in keys]:
        raise InputError(f"The detector has no class {unknown[0]}: it has {format_list(classes)}.")
    wanted = set(map(name_key, asked or _PEOPLE))
    if labels := [label for label, key in enumerate(keys) if key in wanted or len(keys) == 1]:
        return labels
    raise InputError(
        f"None of the detector's classes is a person: it has {format_list(classes)}. Say which to "
        "name with --reid-classes."
    )


def _crop(photo: Image, box: np.ndarray) -> np.ndarray:
    """Return the pixels in the box, and at least one."""
    size = np.array(photo.size)
    start = box[:2].round().clip(0, size - 1)
    return to_bgr(photo.crop((*start, *box[2:].round().clip(start + 1, size))))


class NamingDetector(Predictor[Detections]):
    """A detector whose results have ``names`` and ``distances``."""

    def __init__(self, detector: Detector, naming: Naming, device: str | None) -> None:
        self.detector, self.classes, self._reading = detector, detector.classes, detector._reading
        self.labels = _labels_to_name(self.classes, naming.classes)
        self.photos = named_photos(naming.gallery)
        self.embedder, validated = open_reid(naming.reid, device)
        if not (naming.max_distance or validated):
            raise InputError(
                f"{naming.reid} holds no threshold to tell a stranger by. Give --max-distance, or "
                "add --resume to the command that trained it, which scores it and stores one."
            )
        self.gallery = Gallery(list(self._embed_photos()), list(self.photos.values()))
        self.max_distance = naming.max_distance or self.gallery.max_distance(validated)
        say(
            f"The gallery has {len(self.photos)} photos of {len(set(self.photos.values()))} "
            f"people. A name needs a distance below {self.max_distance:.3f} (--max-distance)."
        )

    def _embed_photos(self) -> Iterator[np.ndarray]:
        photos = list(self.photos)
        batches = [photos[start : start + _BATCH] for start in range(0, len(photos), _BATCH)]
        for batch in progress(batches, "Reading the gallery", len(batches)):
            yield from self.embedder.predict(list(map(self._subject, batch)))

    def _subject(self, path: Path) -> Picture:
        """Return a gallery's crop as it is, and of a wider photo the part with its person."""
        photo = read_image(path)
        if photo.width <= _WIDEST_CROP * photo.height:
            return path
        found = self.detector(photo)
        assert isinstance(found, Detections)
        boxes = found.boxes[np.isin(found.labels, self.labels)]
        areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
        if not len(boxes) or areas.max() > photo.width * photo.height / 2:
            return path
        centres, largest = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[areas.argmax()]
        # A box on the same person has its centre in the largest.
        is_apart = ((centres < largest[:2]) | (centres > largest[2:])).any(1)
        if (areas[is_apart] > areas.max() / 2).any():
            raise InputError(f"{path} shows several people. Crop it to {self.photos[path]}.")
        return _crop(photo, largest)

    def _name(self, found: Detections, picture: Picture) -> None:
        found.names, found.distances = [None] * len(found), np.full(len(found), np.nan)
        if not len(people := np.flatnonzero(np.isin(found.labels, self.labels))):
            return
        (picture,), _ = given_images(picture, "BGR", Reading())  # A detector may read raw values.
        photo = to_rgb_image(picture, self._reading.ignores_exif)
        embeddings = self.embedder.predict([_crop(photo, box) for box in found.boxes[people]])
        names, distances = zip(*self.gallery.nearest(embeddings), strict=True)
        found.distances[people] = distances
        # Nobody is in a picture twice, so the nearest box takes a name from its look-alikes.
        for place in np.argsort(distances, kind="stable"):
            if distances[place] < self.max_distance and names[place] not in found.names:
                found.names[people[place]] = names[place]

    def predict(self, pictures: Sequence[Picture]) -> list[Detections]:
        results = self.detector.predict(pictures)
        for found, picture in zip(results, pictures, strict=True):
            self._name(found, picture)
        return results

    def network_input(self, picture: Picture) -> Tensor:
        return self.detector.network_input(picture)
