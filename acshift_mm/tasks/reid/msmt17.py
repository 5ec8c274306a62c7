"""MSMT17 (Wei et al. 2018) as it is released: four lists of images beside two folders."""

import re
from collections.abc import Mapping
from pathlib import Path

from ...errors import InputError
from ...files import read_text
from .crops import Crop, Splits

QUERY_LIST = "list_query.txt"
# The third field of an image's name is its camera.
_LINE = re.compile(r"((?:.*/)?\d+_\d+_(\d{1,18})_[^/]*?)[\s,;]+(\d{1,18})")


def _listed(children: Mapping[str, Path], part: str, side: str) -> list[Crop]:
    file = children.get(f"list_{part}.txt")
    folder = children.get(side) or children.get(f"mask_{side}_v2")
    if not (file and folder):
        lacking = f"folder {side} or mask_{side}_v2" if file else f"list_{part}.txt"
        raise InputError(f"{children[QUERY_LIST].parent} has {QUERY_LIST}, but no {lacking}.")
    crops = []
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if match := _LINE.fullmatch(line.strip().replace("\\", "/")):
            crops.append(Crop(str(folder / match[1]), int(match[3]), int(match[2])))
        elif line.strip():
            raise InputError(
                f"Line {number} of {file} is not an image and its identity, as "
                "0000/0000_000_01_0303morning_0015_0.jpg 0 is."
            )
    if not crops and part != "val":
        raise InputError(f"{file} lists no images.")
    return crops


def read_lists(root: Path, children: Mapping[str, Path], training: bool) -> Splits:
    """Read the data set from the files in ``root``, which ``children`` has by lower-case name."""
    has_train = training or children.keys() & {"train", "mask_train_v2"}
    train = [c for part in ("train", "val") if has_train for c in _listed(children, part, "train")]
    query, gallery = (_listed(children, part, "test") for part in ("query", "gallery"))
    return Splits(root, train, query, gallery)
