"""Read users' text, and write files that are whole or absent whenever the process is killed."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL.Image import Image

from .errors import InputError
from .messages import rank


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a name to write to, which becomes ``path`` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # One name per rank: the next attempt overwrites what a killed one left.
    partial = path.with_name(f".{path.name}.{rank()}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno and not error.filename:  # A full disk names no file.
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as that.") from error


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, content: object, indent: int | None = 2) -> None:
    write_text(path, json.dumps(content, indent=indent) + "\n")


def save_picture(path: Path, picture: Image) -> None:
    with atomic(path) as partial:
        picture.save(partial, format="jpeg", quality=95)
