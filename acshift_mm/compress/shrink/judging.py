"""How a detector scores, as it is and in int8, and what it has lost against the original."""

from dataclasses import dataclass

from mmdet.models import BaseDetector

from ...engine.metrics import guarded
from ...tasks.detection.task import HEADLINE
from .scoring import Scorer, Scores
from .shipping import Files, Shipper


@dataclass
class Judged:
    """A detector with its scores. Without ONNX files, it has no scores in ``int8``."""

    detector: BaseDetector
    scores: Scores
    files: Files | None
    int8: Scores
    held_out: Scores


def losses(original: Scores, *others: Scores) -> Scores:
    """Return, for each guarded score, the most that any of ``others`` has lost."""
    return {
        key: max(round(original[key] - each.get(key, 0), 6) for each in others if each)
        for key in guarded(HEADLINE, original)
    }


class Judge:
    """The original's scores, and the means to give a shrunk detector the same."""

    def __init__(
        self,
        original: BaseDetector,
        validation: Scorer,
        held_out: Scorer | None,
        shipper: Shipper | None,
    ) -> None:
        self.validation, self._held_out, self._shipper = validation, held_out, shipper
        scores = validation(original, "the original")
        self.original = Judged(original, scores, *self._in_int8(original, "the original"), {})
        self._first: Judged | None = None

    def _in_int8(self, detector: BaseDetector, what: str) -> tuple[Files | None, Scores]:
        if not self._shipper:
            return None, {}
        files = self._shipper.files(detector, what)
        return files, self.validation(self._shipper.detector(files.int8), "it in int8")

    def __call__(self, detector: BaseDetector, scores: Scores) -> Judged:
        """Judge a shrunk detector that has these ``scores`` on the validation data."""
        files, int8 = self._in_int8(detector, "the shrunk detector")
        shipped = self._shipper.detector(files.int8) if self._shipper and files else detector
        held = self._held_out(shipped, "held-out images") if self._held_out else {}
        judged = Judged(detector, scores, files, int8, held)
        self._first = self._first or judged
        return judged

    def losses(self, judged: Judged) -> Scores:
        """Return what each guarded score has lost on the validation data, as it is or in int8."""
        return losses(self.original.scores, judged.scores, judged.int8)

    def held_out_loss(self, judged: Judged) -> float | None:
        """Return the first attempt's loss, plus what this one has lost to it on held-out images.

        The original has trained on those, and scores too high there to be compared.
        """
        if not (self._first and judged.held_out):
            return None
        first, further = self.losses(self._first), losses(self._first.held_out, judged.held_out)
        worst = max(first.values())
        return round(max(first.get(key, worst) + lost for key, lost in further.items()), 6)
