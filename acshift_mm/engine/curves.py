"""A training's loss and validation scores over time. Checkpoints carry them through a resume."""

import math
from collections.abc import Callable, Iterable, Sequence

from ..report.charts import Line, charts
from ..report.sections import Section
from ..tree import Settings

_POINTS = 200


class LossCurve:
    """Means of the loss over equal stretches of a run, each as [last step, mean, steps]."""

    def __init__(self, points: Iterable[Sequence[float]] = ()) -> None:
        self.points = [list(point) for point in points]

    def add(self, step: int, loss: float, steps: int) -> None:
        if not math.isfinite(loss):  # Mixed precision skips such a step.
            return
        if not self.points or self.points[-1][2] >= steps / _POINTS:
            self.points.append([step, 0.0, 0])
        _, mean, count = self.points[-1]
        self.points[-1] = [step, (mean * count + loss) / (count + 1), count + 1]


def training_curves(
    history: Settings,
    headline: dict[str, str],
    as_fractions: Callable[[Settings], dict[str, float]] = dict,
) -> list[Section]:
    """Plot the ``losses`` and ``validations`` of a run or of a checkpoint's meta, if any."""
    if not (points := history.get("losses")):
        return []
    steps, losses, _ = zip(*points, strict=True)
    plotted = charts([Line("training loss", steps, losses)], "step", "loss")
    scores = {at: as_fractions(each) for at, each in history.get("validations", {}).items()}
    keys = list(dict.fromkeys(key for each in scores.values() for key in each))
    lines = [
        Line(
            headline.get(key, key),
            list(scores),
            [each.get(key, math.nan) for each in scores.values()],
        )
        for key in [key for key in keys if key in headline] or keys[:3]
    ]
    unit = "step" if max(scores, default=0) > history.get("epoch", 0) else "epoch"
    return [Section("Training", charts=plotted + charts(lines, unit, "validation score"))]
