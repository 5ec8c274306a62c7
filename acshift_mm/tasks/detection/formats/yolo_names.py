"""What YOLO keeps beside its labels: ``data.yaml``, and lists of class names."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import yaml

from ....data.class_names import numbered
from ....errors import InputError, format_list
from ....files import read_text
from ....messages import say
from ..folders import split_named

YAML_SUFFIXES = (".yaml", ".yml")
_USUAL_STEMS = ("data", "dataset")
# Of labelImg and Label Studio, of Roboflow's Darknet export, and of others.
_NAME_FILES = ("classes.txt", "_darknet.labels", "labels.txt", "names.txt")


@dataclass(frozen=True)
class DataYaml:
    """An Ultralytics ``data.yaml``. Nothing in it is run or downloaded."""

    path: Path
    names: list[str]
    # The folder that its entries start from, as it was written.
    start: str
    # For train, val and test: folders of images, or lists of them.
    entries: dict[str, list[str]]
    has_keypoints: bool


def _names(content: dict[str, object], path: Path) -> list[str]:
    names, count = content.get("names") or [], str(content.get("nc", ""))
    if isinstance(names, dict):
        if set(names) != set(keys := numbered(len(names))):
            raise InputError(f"{path} numbers its names {format_list(names)}, not from 0 upwards.")
        names = [names[key] for key in keys]
    if not (isinstance(names, list) and all(isinstance(n, str) and n.strip() for n in names)):
        raise InputError(f"{path} needs names as a list, such as names: [cat, dog].")
    if names and count not in ("", str(len(names))):
        raise InputError(f"{path} has nc: {count:.20} and {len(names)} names. Correct one.")
    return [name.strip() for name in names]


def read_yaml(path: Path) -> DataYaml | None:
    """Return None for a YAML file of another kind."""
    try:
        # This loader builds only text, so that classes called no, on or 010 keep their names.
        content = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    content = {k.lower(): v for k, v in content.items()} if isinstance(content, dict) else {}
    entries = {
        split: [
            each for each in (value if isinstance(value, list) else [value]) if type(each) is str
        ]
        for key, value in content.items()
        if (split := split_named(key, exactly=True)) and value not in ("", "null", "~")
    }
    if not ("names" in content or ("nc" in content and entries)):
        return None
    start = content["path"] if type(content.get("path")) is str else ""
    return DataYaml(path, _names(content, path), start, entries, "kpt_shape" in content)


def choose_yaml(paths: Iterable[Path]) -> DataYaml | None:
    """Return the data set's own among YAML files. Refuse several."""
    paths = [path for path in paths if path.suffix.lower() in YAML_SUFFIXES]
    paths = [path for path in paths if path.stem.lower() in _USUAL_STEMS] or paths
    found = list(filter(None, map(read_yaml, paths)))
    if len(found) > 1:
        listed = format_list(each.path for each in found)
        raise InputError(f"Several files describe data: {listed}. Give one as --data-root.")
    return next(iter(found), None)


def is_name_file(path: Path) -> bool:
    return path.name.lower() in _NAME_FILES or path.suffix.lower() == ".names"


class ClassNames:
    """Finds the names of a label folder's classes. labelImg may order each folder's differently.

    Args:
        described: The names in ``data.yaml``, which hold for all folders.
        files: The lists of names.
        assumed: Those of the config or the model, for data that has none.
    """

    def __init__(self, described: list[str], files: list[Path], assumed: Sequence[str]) -> None:
        self.described, self.assumed = described, assumed
        self.by_folder: dict[Path, list[Path]] = {}
        for path in files:
            self.by_folder.setdefault(path.parent, []).append(path)

    def __call__(self, folder: Path) -> Sequence[str]:
        if self.described:
            return self.described
        nearest = next(filter(None, map(self.by_folder.get, (folder, *folder.parents))), None)
        return _agreed(nearest) if nearest else self._elsewhere

    @cached_property
    def _elsewhere(self) -> Sequence[str]:
        if self.by_folder:
            return _agreed([path for paths in self.by_folder.values() for path in paths])
        taken = f"count {format_list(self.assumed)}" if self.assumed else "serve as their names"
        say(f"No data.yaml or classes.txt names the classes, so their numbers {taken}.")
        return self.assumed


def _agreed(files: list[Path]) -> list[str]:
    lists = {path: [*filter(None, map(str.strip, read_text(path).splitlines()))] for path in files}
    longest = max(files, key=lambda path: len(lists[path]))
    for path, names in lists.items():
        if names != lists[longest][: len(names)]:
            raise InputError(f"{longest} and {path} list other classes. Remove the wrong one.")
    return lists[longest]
