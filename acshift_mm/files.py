"""Read users' text, and write files that are whole or absent whenever the process is killed."""

import errno
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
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


@contextmanager
def growing_list(path: Path) -> Iterator[Callable[[object], None]]:
    """Give a function that appends to a JSON list. The file is valid after each call."""
    write_text(path, "[\n]\n")
    with path.open("rb+", buffering=0) as file:
        end = 1

        def append(entry: object) -> None:
            nonlocal end
            line = b"," * (end > 1) + b"\n" + json.dumps(entry).encode()
            file.seek(end)
            if file.write(line + b"\n]\n") < len(line) + 3:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
            end += len(line)

        try:
            yield append
        finally:  # An entry that did not fit on the disk is taken back.
            file.seek(end)
            file.write(b"\n]\n")
            file.truncate()


def read_json(path: Path) -> object:
    """Return None for a file that is missing or no JSON."""
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    return None
