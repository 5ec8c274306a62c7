"""A run's folder: its lock, saved config, checkpoints and metrics.json. Nothing in it is lost."""

import copy
import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import count, takewhile
from pathlib import Path

from filelock import FileLock, Timeout

from ..checkpoint.read import Settings, State
from ..checkpoint.write import write_checkpoint
from ..config.loading import add_custom_import
from ..config.plan import Plan
from ..errors import InputError
from ..files import write_json, write_text
from ..messages import is_first_rank, say
from .ranks import on_first_rank

_POINTER, _METRICS, _LOCK = "last_checkpoint", "metrics.json", ".lock"
# Only files with these names are ever moved: the folder may hold the user's own too.
_SCORES = re.compile(r"metrics\.json|detections(\.\d+)?\.\w+\.json|predictions")
_CHECKPOINT = re.compile(r"(best_.+_)?(epoch|iter|seed)_\d+\.pth")
_LOGS = re.compile(r"events\.out\.tfevents\..+|last_checkpoint")


def _is_saved_config(path: Path) -> bool:
    return path.suffix == ".py" and path.is_file() and b"\nstarting_weights = " in path.read_bytes()


class WorkDir:
    """Hold ``lock()``, call ``start`` once the run is certain to begin, and then save.

    Every rank may call every method. Only the first one writes.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        # What each checkpoint says about itself.
        self.record: Settings = {}
        # Whether this run carries on from the folder's, whose checkpoints are then its own.
        self.continues = False
        self._written: set[Path] = set()
        self._outdated: list[Path] = []
        self._moved: dict[Path, Path] = {}

    @contextmanager
    def lock(self) -> Iterator["WorkDir"]:
        """Refuses a second run. The system frees the lock even if the process is killed."""
        created = list(takewhile(lambda p: not p.exists(), (self.path, *self.path.parents)))
        lock = FileLock(self.path / _LOCK, timeout=0)
        on_first_rank(lambda: self._acquire(lock))
        try:
            yield self
        finally:
            lock.release()
            with suppress(OSError):  # A refused run leaves no empty folders.
                if is_first_rank() and created and set(os.listdir(self.path)) <= {_LOCK}:
                    (self.path / _LOCK).unlink(missing_ok=True)
                    for folder in created:
                        folder.rmdir()

    def _acquire(self, lock: FileLock) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"Another run is using {self.path}. Wait for it, or choose another --work-dir."
            ) from None
        except NotImplementedError:
            say(f"Warning: this file system has no locks. Start no other run in {self.path}.")

    def last_checkpoint(self) -> Path | None:
        """What the pointer names or, where a kill left that empty or stale, the latest step."""
        if (pointer := self.path / _POINTER).is_file():
            named = Path(pointer.read_text(encoding="utf-8").strip())
            for path in (self.path / named.name, named):
                if path.is_file():
                    return path
        steps = {
            int(match[1]): path
            for path in self.path.glob("*.pth")
            if (match := re.fullmatch(r"(?:epoch|iter)_(\d+)\.pth", path.name))
        }
        return steps[max(steps)] if steps else None

    def last_good(self) -> str:
        """A sentence for an error that ends the run."""
        last = self.last_checkpoint()
        return f"The last good checkpoint is {last}." if last else "No checkpoint was saved yet."

    def start(self, plan: Plan, classes: list[str], keep: Collection[Path] = ()) -> None:
        """Move aside what this run would overwrite, except ``keep``, and save its config."""
        if plan.checkpoint and plan.resuming:
            resumed, last = Path(plan.checkpoint.source).expanduser(), self.last_checkpoint()
            self.continues = bool(last and last.resolve() == resumed.resolve())
            keep = [*keep, resumed]
        elif plan.job.resume and not self.continues:
            say(f"{self.path} has no checkpoint: starting anew.")
        whole_run = plan.job.training and not self.continues
        self._moved |= on_first_rank(lambda: self._clear(whole_run, keep))
        for key in filter(plan.cfg.get, ("load_from", "starting_weights")):
            plan.cfg[key] = self.current_place(plan.cfg[key])
        self.record = plan.record(classes)
        if is_first_rank():
            self._save_config(plan)

    def _named(self, pattern: re.Pattern[str]) -> list[Path]:
        return [path for path in self.path.iterdir() if pattern.fullmatch(path.name)]

    def _clear(self, whole_run: bool, keep: Collection[Path]) -> dict[Path, Path]:
        results = self._named(_CHECKPOINT) if whole_run else []
        if not (results or (self.path / _METRICS).exists()):
            return {}
        results += self._named(_SCORES)
        if whole_run:
            logs = self.path.glob("????????_??????/????????_??????.log")  # mmengine's folders.
            results += [log.parent for log in logs if log.stem == log.parent.name]
            results += self._named(_LOGS)
        kept = {path.resolve() for path in keep}
        folder = self._set_aside([p for p in results if p.resolve() not in kept], self.path)
        for config in filter(_is_saved_config, self.path.iterdir()):
            shutil.copy(config, folder)
        say(f"Moved the earlier {'run' if whole_run else 'scores'} to {folder}")
        return self._moved

    def _set_aside(self, paths: list[Path], parent: Path) -> Path:
        folder = next(f for n in count(1) if not (f := parent / f"earlier_{n}").exists())
        folder.mkdir()
        for path in paths:
            self._moved[path.resolve()] = folder / path.name
            path.rename(folder / path.name)
        return folder

    def current_place(self, source: str) -> str:
        """Where a file is, now that ``start`` may have moved it."""
        return str(self._moved.get(Path(source).expanduser().resolve(), source))

    def _save_config(self, plan: Plan) -> None:
        """Under the config's own name, unless a file that is still needed has that."""
        own, training = Path(plan.cfg.filename), plan.job.training

        def is_free(path: Path) -> bool:
            if not path.exists():
                return True
            # The text names each base config.
            is_input = (own.exists() and path.samefile(own)) or os.path.abspath(
                path
            ) in plan.cfg.text
            of_training = not training and path.stem == own.stem and self._named(_CHECKPOINT)
            return _is_saved_config(path) and not (is_input or of_training)

        suffix = "_saved" if training else "_test"
        path = next(filter(is_free, (self.path / f"{own.stem}{suffix * n}.py" for n in count())))
        add_custom_import(cfg := copy.deepcopy(plan.cfg))
        write_text(path, cfg.pretty_text)

    def _owns(self, path: Path) -> bool:
        folders = {self.path.resolve(), *(written.parent for written in self._written)}
        return path.resolve() in self._written or (
            self.continues and path.resolve().parent in folders
        )

    def save_checkpoint(
        self,
        path: Path,
        state_dict: State,
        meta: Settings | None = None,
        extras: Settings | None = None,
        last: bool = False,
    ) -> None:
        """``last`` makes it the one that ``--resume`` takes."""
        if not is_first_rank():
            return
        if path.exists() and not self._owns(path):
            say(f"Moved the earlier {path.name} to {self._set_aside([path], path.parent)}")
        try:
            write_checkpoint(path, state_dict, self.record, meta or {}, extras or {})
        except InputError as error:
            raise InputError(f"{error} {self.last_good()}") from error
        except OSError as error:
            raise InputError(
                f"{path} could not be written: {error.strerror}. {self.last_good()} Once that is "
                "mended, add --resume."
            ) from error
        self._written.add(path.resolve())
        if last:
            write_text(self.path / _POINTER, str(path.absolute()))
        while self._outdated:
            outdated = self._outdated.pop()
            if outdated.resolve() != path.resolve() and self._owns(outdated):
                outdated.unlink(missing_ok=True)

    def remove_after_next_save(self, path: Path) -> None:
        """Another run's file stays."""
        self._outdated.append(path)

    def save_metrics(self, content: Settings) -> Path:
        if is_first_rank():
            write_json(self.path / _METRICS, content)
        return self.path / _METRICS
