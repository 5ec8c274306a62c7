"""Keep a little of each prediction of the latest evaluation, for the report."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Generic, TypeVar

from mmengine.dist import collect_results
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmengine.structures import BaseDataElement

T = TypeVar("T")


class PredictionsHook(Hook, Generic[T]):
    """Holds what ``keep`` takes of each sample. The first rank gets those of all ranks."""

    def __init__(self, keep: Callable[[BaseDataElement], T | None]) -> None:
        self.keep = keep
        self._rows: list[T | None] = []

    @property
    def kept(self) -> list[T]:
        return [row for row in self._rows if row is not None]

    def before_val_epoch(self, runner: Runner) -> None:
        self._rows = []

    def after_val_iter(
        self, runner: Runner, outputs: Sequence[BaseDataElement], **_: object
    ) -> None:
        for sample in outputs:
            self._rows.append(None)
            with suppress(Exception):  # A model may give anything, and the run must not suffer.
                self._rows[-1] = self.keep(sample)

    after_test_iter = after_val_iter

    def after_val_epoch(self, runner: Runner, **_: object) -> None:
        self._rows = collect_results(self._rows, len(runner.val_dataloader.dataset)) or []

    def after_test_epoch(self, runner: Runner, **_: object) -> None:
        self._rows = collect_results(self._rows, len(runner.test_dataloader.dataset)) or []
