"""Recognise a TensorFlow checkpoint, which only TensorFlow reads, and say how to convert it."""

import re
import shlex
from pathlib import Path

from ..errors import InputError

_PART = re.compile(r"(.+)\.(index|data-\d{5}-of-\d{5})")


def _prefix_of(path: Path) -> Path | None:
    """Return the checkpoint that ``path`` names by its prefix, a file of it or its folder."""
    if part := _PART.fullmatch(path.name):
        return path.with_name(part[1])
    if path.is_dir() or path.name == "checkpoint" or path.suffix == ".meta":
        indices = (path if path.is_dir() else path.parent).glob("*.index")
        # The name ends in the step, so of two the longer is the later.
        last = max(indices, key=lambda index: (len(index.name), index.name), default=None)
        return last and last.with_suffix("")
    return path if not path.exists() and Path(f"{path}.index").is_file() else None


def refuse_tensorflow(path: Path) -> None:
    if prefix := _prefix_of(path):
        graph = max(prefix.parent.glob("*.meta"), default=Path("GRAPH.meta"))
        arguments = shlex.join(map(str, (graph, prefix, "weights.npz")))
        raise InputError(
            f"{path} is a TensorFlow checkpoint. If it is the ACNet authors', convert it with "
            f"Tensorpack, and give the .npz: python scripts/dump-model-params.py --meta {arguments}"
        )
