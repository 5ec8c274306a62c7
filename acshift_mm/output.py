"""The one way in which commands write their results."""

import json
import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, ExitStack, suppress
from itertools import count, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from filelock import Timeout

from .errors import InputError, format_list
from .files import atomic, read_json, write_json
from .locks import acquire
from .messages import say
from .tree import NAME_KEYS, Settings, dicts_in

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Self = TypeVar("Self", bound="Output")
Inputs = Iterable[str | Path]
METRICS = "metrics.json"


def place_of(path: str | Path) -> Path:
    """Return the absolute place of a file, which for a link is not that of its target."""
    path = Path(path).expanduser()
    return path.parent.resolve() / path.name


def _identity(path: str | Path) -> tuple[int, int]:
    return (status := os.stat(path)).st_dev, status.st_ino


def _named_in(content: object, keys: tuple[str, ...]) -> list[tuple[Settings, str]]:
    nodes = dicts_in(content, skip=("objects", *NAME_KEYS))
    return [(node, key) for node in nodes for key in keys if isinstance(node.get(key), str)]


def named_by(path: Path, *keys: str) -> list[Path]:
    """Return the files that a JSON file of results names under ``keys``."""
    return [Path(node[key]) for node, key in _named_in(read_json(path), keys)]


class Output:
    """The files that one command writes into a folder.

    Entering claims them, before the work: it refuses a second command, a place that cannot be
    written, and a result that is one of the ``inputs``. The first write moves earlier results to
    ``earlier_N/``, so a command that fails before that leaves them where they are.

    Args:
        folder: Made if it is missing, and removed again if nothing is written.
        names: Of the results. The first names the lock, so that commands can share a folder.
        inputs: The files that the command reads.
        edited: Whether people edit these files. One that exists is then refused, not moved.

    Example:
        >>> with Output(Path("outputs"), ["model.onnx"], [checkpoint]) as output:
        ...     output.write_bytes("model.onnx", export(checkpoint))
    """

    def __init__(
        self, folder: Path, names: Iterable[str], inputs: Inputs = (), edited: bool = False
    ) -> None:
        self.path, self.names, self.inputs, self.edited = folder, list(names), inputs, edited
        # From the place that a file had to the one that it has now.
        self.moved: dict[Path, Path] = {}
        self._lock_file = folder / (f".{self.names[0]}.lock" if self.names else ".lock")
        self._held, self._started = ExitStack(), False

    def __enter__(self: Self) -> Self:
        self._claim()
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._held.close()

    def _claim(self) -> None:
        with ExitStack() as held:
            created = list(takewhile(lambda p: not p.exists(), (self.path, *self.path.parents)))
            self.path.mkdir(parents=True, exist_ok=True)
            held.callback(self._remove_empty, created)
            try:
                held.callback(acquire(self._lock_file).release)
            except Timeout:
                raise InputError(
                    f"Another run is using {self.path}. Wait for it, or choose another folder."
                ) from None
            held.callback(self._remove_lock)
            self.refuse(self.earlier())
            self._held = held.pop_all()

    def _remove_lock(self) -> None:
        with suppress(OSError):  # Windows removes it as it is released.
            self._lock_file.unlink()

    def _remove_empty(self, folders: list[Path]) -> None:
        with suppress(OSError):
            for folder in folders:
                folder.rmdir()

    def earlier(self) -> list[Path]:
        """Return the results that are there already."""
        return [p for name in dict.fromkeys(self.names) if os.path.lexists(p := self.path / name)]

    def refuse(self, earlier: list[Path]) -> None:
        """Refuse ``earlier`` results that must not move: inputs, and files that people edit."""
        files = {_identity(path): path for path in earlier if path.exists()}
        for given in filter(os.path.exists, self.inputs if files else ()):
            if path := files.get(_identity(given)):
                raise InputError(
                    f"{path} is an input, and stands where the results go. Choose another folder."
                )
        if self.edited and earlier:
            raise InputError(f"{earlier[0]} exists. Remove it, or choose another place.")

    def set_aside(self, paths: list[Path], parent: Path | None = None) -> Path:
        """Move ``paths`` into a new ``earlier_N``, and return that."""
        for number in count(1):
            with suppress(FileExistsError):
                (folder := (parent or self.path) / f"earlier_{number}").mkdir()
                break
        self.move(paths, folder)
        return folder

    def scores_set_aside(self) -> list[Path]:
        folders = ("earlier_*", "test", "test/earlier_*")
        return [path for folder in folders for path in self.path.glob(f"{folder}/{METRICS}")]

    def move(self, paths: list[Path], folder: Path) -> None:
        """Move ``paths``, and correct each ``metrics.json`` that names one of them."""
        moved = {place_of(path): place_of(folder / path.name) for path in paths}
        for old, new in moved.items():
            old.rename(new)
        self.moved |= moved
        for path in self.scores_set_aside():
            before = json.dumps(content := read_json(path))
            # A training's checkpoints are in its folder, also if that has been copied since.
            is_own = place_of(path) in moved.values() and '"train_seconds"' in before
            for node, key in _named_in(content, ("checkpoint", "starting_weights")):
                place, here = place_of(node[key]), place_of(self.path / Path(node[key]).name)
                if is_own and key == "checkpoint" and (here in moved or here.exists()):
                    node[key] = str(moved.get(here, here))
                elif place in moved:
                    node[key] = str(moved[place])
            if json.dumps(content) != before:
                write_json(path, content)

    def start_writing(self) -> None:
        if not self._started and (earlier := self.earlier()):
            self.refuse(earlier)
            names = format_list((path.name for path in earlier), 2)
            say(f"Moved the earlier {names} to {self.set_aside(earlier)}")
        self._started = True

    def writing(self, name: str) -> AbstractContextManager[Path]:
        """Give a path to write to, which becomes the result ``name`` once it is whole."""
        self.start_writing()
        return atomic(self.path / name)

    def write_bytes(self, name: str, content: bytes) -> None:
        with self.writing(name) as partial:
            partial.write_bytes(content)

    def write_text(self, name: str, text: str) -> None:
        self.write_bytes(name, text.encode())

    def write_figure(self, name: str, figure: "Figure", dpi: int = 100) -> None:
        with self.writing(name) as partial:
            figure.savefig(partial, format="png", dpi=dpi)
