"""A folder of images with VOC or YOLO labels, laid out as any of the usual tools does."""

from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath

from ....data.image_files import files_in, visible_children
from ....data.image_formats import is_image, needs_plugin
from ....data.limits import MAX_LABEL_BYTES
from ....errors import InputError, format_list
from ....messages import say
from ..labels import Labels
from . import voc, yolo
from .pairs import ImageIndex, pair
from .parts import Parts, Selector, by_folder, lists_in, locate, train_and_val
from .yolo_names import YAML_SUFFIXES, ClassNames, DataYaml, choose_yaml, is_name_file


def _is_voc(path: Path) -> bool:
    with path.open("rb") as file:
        return b"<annotation>" in (start := file.read(2000)) or b"<annotation " in start


def _stated_name(path: Path) -> str:
    return PureWindowsPath(voc.text_of(voc.parse(path), "filename")).name


class LabelFolder:
    """Finds the format, each image's label file and the split. ``read`` gives the labels.

    Args:
        source: The folder, or its ``data.yaml``.
        chosen: For "train" or "val", a list of images or a subfolder that the user has named.
    """

    def __init__(self, source: Path, chosen: Mapping[str, Path]) -> None:
        self.source, self.yaml = source, choose_yaml([source]) if source.is_file() else None
        self.root = source if source.is_dir() else source.parent
        if self.yaml and (start := self.root / self.yaml.start).is_dir():
            self.root = start.resolve()
        self.files: dict[str, list[Path]] = {".xml": [], ".txt": [], "": []}
        for path in files_in(self.root):
            self.files.get(path.suffix.lower(), self.files[""]).append(path)
        self.images = dict.fromkeys(filter(is_image, self.files[""]))
        self.format, self.pairs = self._pair()
        folders = {image.parent for image in self.pairs}
        self._near = [image for image in self.images if image.parent in folders]
        parts = self._chosen_parts(chosen)
        self.says_train = bool(parts.get("train"))
        self.train, self.val = map(self._usable, train_and_val(parts, self._near))
        listed = {image for part in parts.values() for image in part}
        if self.says_train and (unlisted := [i for i in self.pairs if i not in listed]):
            say(f"{format_list(unlisted, 2)}: left out, as no split names them")

    def _chosen_parts(self, chosen: Mapping[str, Path]) -> Parts:
        parts = self._parts(select := Selector(self.root, self.images, self.pairs))
        if "val" in chosen and not {"val", "test"} & parts.keys():
            parts.pop("train", None)  # It holds the chosen images too.
        for role, place in chosen.items():
            parts[role] = select([place])
            if not parts[role]:
                raise InputError(f"{place} names no image in {self.root}.")
        return parts

    def _pair(self) -> tuple[str, dict[Path, Path]]:
        index = ImageIndex(self.root, list(self.images))
        texts = [path for path in self.files[".txt"] if not is_name_file(path)]
        if not self.images:
            cure = next(filter(None, map(needs_plugin, self.files[""])), None)
            raise InputError(f"{self.root} has no images" + (f": {cure}." if cure else "."))
        xmls = pair(index, self.files[".xml"], _is_voc, _stated_name)
        if xmls:  # Beside VOC, a text file with an image's name may be a caption.
            texts = list(filter(yolo.is_yolo, texts))
        rows = pair(index, texts, yolo.is_yolo, lambda _: "")
        if not (xmls or rows):
            raise InputError(
                f"{self.root} has no labels: no COCO file such as instances_train.json, and no VOC "
                ".xml or YOLO .txt file with an image's name. Export one of these, or name a COCO "
                "file with --train-ann or --val-ann."
            )
        self.yaml = self.yaml or (self._find_yaml() if rows else None)
        # A converted data set has both formats, often with copies of the images.
        in_voc, in_yolo = ({image.stem for image in pairs} for pairs in (xmls, rows))
        if in_voc >= in_yolo and not (rows and self.yaml):
            return "VOC", xmls
        others = (path for image, path in xmls.items() if image.stem not in in_yolo)
        if lost := list(filter(voc.has_objects, others)):
            raise InputError(
                f"{self.root} has YOLO labels for some images, and VOC labels for others "
                f"({format_list(lost, 2)}). Save them all in one format."
            )
        return "YOLO", rows

    def _find_yaml(self) -> DataYaml | None:
        """Look in the folder, one below, and then for one above that names this folder."""
        for depth in (0, 1):
            if found := choose_yaml(p for p in self.files[""] if p.parents[depth] == self.root):
                return found
        beside = visible_children(self.root.parent)
        usual = [p for p in beside if p.stem.lower() in ("data", "dataset", self.root.name.lower())]
        return found if (found := choose_yaml(usual)) and self._places(found) else None

    def _places(self, described: DataYaml) -> dict[str, list[Path]]:
        base = self.root if self.source.is_file() else described.path.parent
        found = {}
        for split, entries in described.entries.items():
            places = (locate(f"{described.start}/{entry}", base) for entry in entries)
            found[split] = [p for p in places if p and p.is_relative_to(self.root)]
        return {split: places for split, places in found.items() if places}

    def _parts(self, select: Selector) -> Parts:
        """Return the splits as data.yaml gives them, or else the lists, or else the folders."""
        places = self._places(self.yaml) if self.yaml else {}
        if "train" not in places:
            labels = set(self.pairs.values())
            places = lists_in(path for path in self.files[".txt"] if path not in labels)
        parts: Parts = {}
        for split in filter(places.get, ("train", "val", "trainval", "test")):
            try:
                if part := select(places[split]):
                    parts[split] = part
            except InputError:  # Beside train and val, a list may name unpublished images.
                if not {"train", "val"} <= parts.keys():
                    raise
        if {"val", "test"} & parts.keys():
            return parts
        folders = by_folder(self.root, {image: image for image in self._near})
        if folders.keys() == {""} and (by_labels := by_folder(self.root, self.pairs)).keys() - {""}:
            folders = by_labels
        return {split: part for split, part in folders.items() if split or not parts} | parts

    def _usable(self, images: list[Path]) -> list[Path]:
        """Settle the images without a label file. YOLO's tools write none for a background."""
        if not (bare := [image for image in images if image not in self.pairs]):
            return images
        is_unfinished = not (self.yaml or self.says_train) and 2 * len(bare) > len(images)
        if self.format == "YOLO" and not is_unfinished:
            say(f"{format_list(bare, 2)}: no label file, so read as having no objects")
            return images
        say(f"{format_list(bare, 2)}: no label file, so left out")
        return [image for image in images if image in self.pairs]

    def read(self, images: Sequence[Path], assumed: Sequence[str]) -> Labels:
        """Read these images' labels. ``assumed`` names YOLO's classes where no file does."""
        say(f"Reading {self.format} labels in {self.root}")
        labels, files = Labels(self.source, self.root), {i: self.pairs.get(i) for i in images}
        for path in (p for p in files.values() if p and p.stat().st_size > MAX_LABEL_BYTES):
            raise InputError(f"{path} is too large for one image's labels: the limit is 64 MiB.")
        if self.format == "VOC":
            voc.read_voc(labels, {image: self.pairs[image] for image in images})
        else:
            lists = list(filter(is_name_file, self.files[".txt"] + self.files[""]))
            names = ClassNames(self.yaml.names if self.yaml else [], lists, assumed)
            yolo.read_yolo(labels, files, names, bool(self.yaml and self.yaml.has_keypoints))
        return labels


def is_label_folder(path: Path) -> bool:
    return path.is_dir() or (path.is_file() and path.suffix.lower() in YAML_SUFFIXES)
