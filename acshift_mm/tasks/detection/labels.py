"""A detector's labels in COCO's form, as a reader gives them and before they are checked."""

import os
from collections.abc import Container
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...data.class_names import name_key, tidy
from .coco_masks import is_drawn
from .findings import Entry, as_id


@dataclass
class Labels:
    """COCO's three lists. Readers of other formats fill them with the ``add_`` methods."""

    # The file or folder that they were read from.
    path: Path
    image_dir: Path
    content: dict[str, list[Entry]] = field(
        default_factory=lambda: dict(images=[], annotations=[], categories=[])
    )
    # Whether ``path`` is a COCO file with just this content.
    is_on_disk: bool = False
    # Whether coordinates are fractions of the image's sides.
    in_fractions: bool = False
    # By an annotation's id, its file and line in another format.
    origins: dict[int, str] = field(default_factory=dict)
    _class_ids: dict[str, int] = field(default_factory=dict)

    def add_class(self, name: str) -> int:
        """Return the id of the class, which is new unless only its case or spacing is."""
        if (key := name_key(name)) not in self._class_ids:
            self._class_ids[key] = len(self._class_ids) + 1
            self.content["categories"].append(dict(id=self._class_ids[key], name=tidy(name)))
        return self._class_ids[key]

    def add_image(self, path: Path, **size: object) -> None:
        name = path.relative_to(self.image_dir).as_posix()
        self.content["images"].append(
            dict(id=len(self.content["images"]) + 1, file_name=name, **size)
        )

    def add_object(self, origin: str, category: int, box: list[float], **fields: object) -> None:
        """Add an object to the latest image. ``box`` is x, y, width and height."""
        self.origins[number := len(self.origins) + 1] = origin
        ids = dict(id=number, image_id=len(self.content["images"]), category_id=category)
        shape = dict(bbox=box, area=box[2] * box[3], iscrowd=0)
        self.content["annotations"].append({**ids, **shape, **fields})

    def _path_of(self, image: Entry) -> str:
        return os.path.join(self.image_dir, str(image.get("file_name")))

    def image_paths(self, labelled: bool = False) -> list[str]:
        """Return the paths of all images, or of those with objects."""
        used = {as_id(annotation.get("image_id")) for annotation in self.content["annotations"]}
        images = self.content["images"]
        return [self._path_of(i) for i in images if not labelled or as_id(i.get("id")) in used]

    def only(self, paths: Container[str]) -> "Labels":
        """Return the labels of these images. Faulty entries stay, for the checks to find."""
        images = self.content["images"]
        ids = {as_id(image.get("id")) for image in images if self._path_of(image) in paths}
        others = {as_id(image.get("id")) for image in images} - ids
        annotations = self.content["annotations"]
        content = dict(
            images=[dict(image) for image in images if as_id(image.get("id")) in ids],
            annotations=[dict(a) for a in annotations if as_id(a.get("image_id")) not in others],
            categories=self.content["categories"],
        )
        return replace(self, content=content, is_on_disk=False)

    @property
    def has_masks(self) -> bool:
        """Tell whether most objects have a mask. Among those, one without is a fault."""
        annotations = self.content["annotations"]
        return 2 * sum(map(is_drawn, annotations)) >= len(annotations)
