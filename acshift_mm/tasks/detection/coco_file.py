"""Check a user's labels, and hand mmdet a COCO file that it cannot misread."""

import gc
import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ...data.class_names import name_key
from ...data.limits import MAX_CLASSES
from ...files import write_text
from .coco_annotations import check_annotations
from .coco_images import check_images
from .coco_shapes import scale_to_pixels
from .findings import Entry, Findings, Id, Reading, as_id, is_plain_id
from .labels import Labels


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the garbage collector, which would keep searching JSON's many lists for cycles."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def is_repaired_copy(path: Path) -> bool:
    """Return whether the file is a repaired copy, the only place where ``source_id`` is ours."""
    return path.parent.name == "annotations" and bool(re.search(r"\.[0-9a-f]{8}$", path.stem))


class CocoFile:
    """Checked labels, whose files are only read. ``reading`` makes a ``Reading``."""

    @collector_paused()
    def __init__(self, labels: Labels, **reading: bool) -> None:
        self.path, self.image_dir, self.reading = labels.path, labels.image_dir, Reading(**reading)
        self.content, self.found = labels.content, Findings(labels.path, labels.origins)
        self.found.changed = not labels.is_on_disk
        self.names = self._check_categories()
        if not is_repaired_copy(self.path):
            for entry in self.content["images"] + self.content["categories"]:
                entry.pop("source_id", None)
        by_id = check_images(self.content["images"], self.image_dir, self.reading, self.found)
        for annotation in self.content["annotations"] if labels.in_fractions else ():
            scale_to_pixels(annotation, by_id[annotation["image_id"]])
        self.content["annotations"] = check_annotations(
            self.content["annotations"], by_id, self.names, self.reading, self.found
        )
        self.used = {annotation["category_id"] for annotation in self.content["annotations"]}
        self._drop_placeholders()

    def _check_categories(self) -> dict[Id, str]:
        if (count := len(self.content["categories"])) > MAX_CLASSES:
            raise self.found.error("categories", f"has {count}, and the limit is {MAX_CLASSES:,}.")
        names: dict[Id, str] = {}
        for index, category in enumerate(self.content["categories"]):
            key, name = as_id(category.get("id")), category.get("name")
            if key is None or type(name) not in (str, int, float) or not str(name).strip():
                raise self.found.error(f"categories[{index}]", "needs an id and a name.")
            if key in names:
                raise self.found.error(f"classes {names[key]} and {name}", f"share the id {key}.")
            names[key] = str(name).strip()
        return names

    def _drop_placeholders(self) -> None:
        """Drop unused placeholder categories, such as Roboflow's parent or labelme's background."""
        listed = self.content["categories"]
        spare = {"_background_", "__background__", "__ignore__"}
        spare |= {name_key(self.names[key]) for key in self.used}
        children = [c for c in listed if c.get("supercategory") not in (None, c["name"])]
        spare |= {name_key(str(category["supercategory"])) for category in children}
        seen: dict[str, Id] = {}
        for key, name in list(self.names.items()):
            if key not in self.used and (name_key(name) in spare or name_key(name) in seen):
                self.found.repair(f"category {name!r}", "left out, as it is a placeholder")
                del self.names[key]
            elif (other := seen.setdefault(name_key(name), key)) != key:
                raise self.found.error(
                    f"categories {other} and {key}",
                    f"are both called {name!r}. Merge them, or rename one.",
                )

    @property
    def role(self) -> str:
        return "val" if self.reading.scored else "train"

    @property
    def classes(self) -> list[str]:
        """Return the class names in the order of their ids."""
        return [self.names[key] for key in sorted(self.names, key=lambda k: (type(k) is str, k))]

    @property
    def labelled_classes(self) -> list[str]:
        return [name for key, name in self.names.items() if key in self.used]

    @property
    def has_run_lengths(self) -> bool:
        objects = (a for a in self.content["annotations"] if not a["iscrowd"])
        return any(isinstance(annotation.get("segmentation"), dict) for annotation in objects)

    def for_model(self, classes: Sequence[str], folder: Path) -> Path:
        """Return the file's path if mmdet reads it rightly, or a repaired copy's in ``folder``."""
        wanted = set(classes)
        listed = [c for c in self.content["categories"] if c["name"] in wanted]
        ids = [category["id"] for category in listed]
        if (
            not (self.found.changed or (self.found.changed_for_scoring and self.reading.scored))
            and [category["name"] for category in listed] == list(classes)
            and all(map(is_plain_id, ids))
            and ids == sorted(ids)
            and self._is_plain_text()
        ):
            return self.path
        return write_copy(self.with_classes(classes), self.role, folder)

    def with_classes(self, classes: Sequence[str]) -> Entry:
        """Return the content with ``categories`` and their ids both in the order of ``classes``:
        mmdet takes labels from one and per-class AP from the other. ``source_id`` is the user's id.
        """
        keys = {name_key(name): key for key, name in self.names.items()}
        sources = {as_id(c["id"]): c.get("source_id", c["id"]) for c in self.content["categories"]}
        numbered = [(n, name, keys.get(name_key(name))) for n, name in enumerate(classes, 1)]
        numbers = {key: number for number, _, key in numbered}
        return dict(
            info={},
            images=self.content["images"],
            categories=[dict(id=n, name=name, source_id=sources.get(k)) for n, name, k in numbered],
            annotations=[
                {**annotation, "category_id": numbers[annotation["category_id"]]}
                for annotation in self.content["annotations"]
                if annotation["category_id"] in numbers
            ],
        )

    def _is_plain_text(self) -> bool:
        """Return whether the file is ASCII, as pycocotools opens it in the locale's encoding."""
        with self.path.open("rb") as file:
            chunks = iter(lambda: file.read(2**24), b"")
            return all(chunk.isascii() and b"\0" not in chunk for chunk in chunks)


def write_copy(content: Entry, role: str, folder: Path) -> Path:
    """Write a copy, named after its content so that an earlier run keeps its own."""
    digest = hashlib.sha256((text := json.dumps(content)).encode()).hexdigest()[:8]
    path = folder / f"{role}.{digest}.json"
    write_text(path, text)
    return path


def write_joined(files: list[CocoFile], classes: Sequence[str], folder: Path) -> Path:
    """Write the files as one, with new ids and absolute image paths, and return its path."""
    images: list[Entry] = []
    annotations: list[Entry] = []
    for file in files:
        part, numbers = file.with_classes(classes), {}
        for image in part["images"]:
            numbers[image["id"]] = number = len(images) + 1
            path = str(file.image_dir.absolute() / image["file_name"])
            images.append(image | dict(id=number, source_id=number, file_name=path))
        for annotation in part["annotations"]:
            ids = dict(id=len(annotations) + 1, image_id=numbers[annotation["image_id"]])
            annotations.append(annotation | ids)
    categories = [dict(id=number, name=name) for number, name in enumerate(classes, 1)]
    content = dict(info={}, images=images, categories=categories, annotations=annotations)
    return write_copy(content, files[0].role, folder)
