"""A run's folder: its saved config, checkpoints and metrics.json. Nothing in it is lost."""

import os
import re
import shutil
from collections.abc import Collection
from itertools import count
from pathlib import Path

from ..checkpoint.read import State
from ..checkpoint.write import write_checkpoint
from ..config.loading import add_custom_import
from ..config.plan import SPLIT_KEY, Plan
from ..errors import DivergedError, InputError
from ..files import write_json, write_text
from ..messages import is_first_rank, say
from ..output import METRICS, Inputs, Output, named_by, place_of
from ..saved.config_text import TextConfig
from ..saved.record import Record
from ..tree import Settings
from .ranks import on_first_rank

_POINTER = "last_checkpoint"
# Only files with these names are ever moved: the folder may hold the user's own too.
_SCORES = re.compile(r"metrics\.json|report\.html|detections(\.\d+)?\.\w+\.json|predictions")
_CHECKPOINT = re.compile(r"(best_.+_)?(epoch|iter|seed)_\d+\.pth")
_LOGS = re.compile(r"events\.out\.tfevents\..+|last_checkpoint|split\.json")


def _is_saved_config(path: Path) -> bool:
    return path.suffix == ".py" and path.is_file() and b"\nstarting_weights = " in path.read_bytes()


class WorkDir(Output):
    """The output of a run. Enter it, call ``start`` once the run is certain to begin, and save.

    Every rank may call every method. Only the first one writes.
    """

    def __init__(self, path: Path, inputs: Inputs = ()) -> None:
        super().__init__(path, (), inputs)
        # What each checkpoint says about itself.
        self.record = Record()
        # Whether this run carries on from the folder's, whose checkpoints are then its own.
        self.continues = False
        self.has_started = False
        self._written: set[Path] = set()
        self._outdated: list[Path] = []
        self._beside: list[Output] = []

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        super().__exit__(kind, error, traceback)
        if isinstance(error, DivergedError):
            raise InputError(f"{error} {self.last_good()}") from error

    def _claim(self) -> None:
        on_first_rank(super()._claim)

    def claim_too(self, output: Output) -> None:
        """Hold another output for this run, such as its pictures."""
        if not output.path.resolve().is_relative_to(self.path.resolve()):
            on_first_rank(lambda: self._held.enter_context(output) and None)
        self._beside.append(output)

    def earlier(self) -> list[Path]:
        return self._named(_CHECKPOINT)

    def last_checkpoint(self) -> Path | None:
        """Return the checkpoint that the pointer names, or the latest if that is empty or stale."""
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
        """Return a sentence that names the last good checkpoint, for an error that ends the run."""
        last = self.last_checkpoint()
        return f"The last good checkpoint is {last}." if last else "No checkpoint was saved yet."

    def start(self, plan: Plan, keep: Collection[Path] = ()) -> None:
        """Move aside what this run would overwrite, except ``keep``, and save its config."""
        if plan.job.split and not plan.split:
            raise InputError("--split applies to a --data-root without a split. Leave it out.")
        if plan.checkpoint and plan.resuming:
            resumed, last = plan.checkpoint.path, self.last_checkpoint()
            self.continues = bool(last and last.resolve() == resumed.resolve())
            keep = [*keep, resumed]
        elif plan.job.resume and not self.continues:
            say(f"{self.path} has no checkpoint: starting anew.")
        whole_run = plan.job.training and not self.continues
        self.moved |= on_first_rank(lambda: self._clear(whole_run, keep))
        for key in filter(plan.cfg.get, ("load_from", "starting_weights")):
            plan.cfg[key] = self.current_place(plan.cfg[key])
        self.record, self.has_started = plan.record(), True
        if is_first_rank():
            self._save_config(plan)
            if plan.split and plan.job.training:
                write_json(self.path / "split.json", plan.split.listed())

    def _named(self, pattern: re.Pattern[str]) -> list[Path]:
        return [path for path in self.path.iterdir() if pattern.fullmatch(path.name)]

    def _clear(self, whole_run: bool, keep: Collection[Path]) -> dict[Path, Path]:
        results = (self.earlier() if whole_run else []) + self._named(_SCORES)
        if any(not path.is_dir() for path in results):
            if whole_run:
                logs = self.path.glob("????????_??????/????????_??????.log")  # mmengine's folders.
                results += [log.parent for log in logs if log.stem == log.parent.name]
                results += self._named(_LOGS)
            kept = {path.resolve() for path in keep}
            folder = self.set_aside([path for path in results if path.resolve() not in kept])
            for config in filter(_is_saved_config, self.path.iterdir()):
                shutil.copy(config, folder)
            say(f"Moved the earlier {'run' if whole_run else 'scores'} to {folder}")
        for output in self._beside:
            output.start_writing()
        return self.moved

    def current_place(self, source: str) -> str:
        """Return where a file is, now that ``start`` may have moved it."""
        return str(self.moved.get(place_of(source), source))

    def _save_config(self, plan: Plan) -> None:
        """Save the config under its own name, or another if a file that is still needed has it."""
        own, training = Path(plan.cfg.filename), plan.job.training

        def is_free(path: Path) -> bool:
            if not path.exists():
                return True
            is_base = os.path.abspath(path) in plan.cfg.text  # The text names each base config.
            is_input = is_base or (own.exists() and path.samefile(own))
            of_training = not training and path.stem == own.stem and self.earlier()
            return _is_saved_config(path) and not (is_input or of_training)

        suffix = "_saved" if training else "_test"
        name = next(filter(is_free, (self.path / f"{own.stem}{suffix * n}.py" for n in count())))
        split = {SPLIT_KEY: self.record.split} if self.record.split else {}
        add_custom_import(cfg := TextConfig(plan.cfg.to_dict() | split))
        write_text(name, cfg.pretty_text)

    def _owns(self, path: Path) -> bool:
        folders = {self.path.resolve(), *(written.parent for written in self._written)}
        place = path.resolve()
        return place in self._written or (self.continues and place.parent in folders)

    def save_checkpoint(
        self,
        path: Path,
        state_dict: State,
        meta: Settings | None = None,
        extras: Settings | None = None,
        last: bool = False,
    ) -> None:
        """Write a checkpoint with the run's record. ``last`` makes it the one to resume from."""
        if not is_first_rank():
            return
        if path.exists() and not self._owns(path):
            say(f"Moved the earlier {path.name} to {self.set_aside([path], path.parent)}")
        try:
            write_checkpoint(path, state_dict, self.record.stored(), meta or {}, extras or {})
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
            if outdated.exists() and outdated.resolve() != path.resolve() and self._owns(outdated):
                self._retire(outdated)

    def _retire(self, checkpoint: Path) -> None:
        """Delete an outdated checkpoint. One that earlier scores belong to joins those."""
        for scores in self.scores_set_aside():
            named = map(place_of, named_by(scores, "checkpoint"))
            if place_of(checkpoint) in named and not scores.with_name(checkpoint.name).exists():
                return self.move([checkpoint], scores.parent)
        checkpoint.unlink()

    def remove_after_next_save(self, path: Path) -> None:
        """Mark a checkpoint of this run as outdated. Another run's file stays."""
        self._outdated.append(path)

    def save_metrics(self, content: Settings) -> Path:
        if is_first_rank():
            write_json(self.path / METRICS, content)
        return self.path / METRICS
