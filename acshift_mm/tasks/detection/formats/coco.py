"""Read a COCO file."""

import json
from pathlib import Path

from ....errors import InputError
from ....messages import say
from ..labels import Labels

# Over four times COCO's training file. Parsed, it takes about six times its size in memory.
MAX_BYTES = 2 * 2**30
_SLOW_BYTES = 50 * 2**20
_SECTIONS = ("images", "annotations", "categories")


def read_coco(path: Path, images: Path) -> Labels:
    if (size := path.stat().st_size) > MAX_BYTES:
        raise InputError(f"{path} is {size / 2**30:.1f} GiB, and the limit is 2 GiB. Split it.")
    if size > _SLOW_BYTES:
        say(f"Reading {path} ({size / 2**20:.0f} MiB)")
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
    for section in _SECTIONS:
        entries = content.get(section) if isinstance(content, dict) else None
        if not isinstance(entries, list) or not all(type(entry) is dict for entry in entries):
            raise InputError(f"{path} is not a COCO file: it has no list of {section}.")
    return Labels(path, images, content, is_on_disk=True)
