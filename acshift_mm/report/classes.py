"""The sections about classes that detectors and classifiers share. They stay small with many."""

from collections import Counter
from collections.abc import Mapping, Sequence

from .charts import COLOURS, Line, charts
from .sections import Section, Table

_LISTED, _PLOTTED, _IN_MATRIX = 200, 4 * len(COLOURS), 25
# Counts by the true class and the predicted one. None is the background.
Confusions = Counter[tuple[int | None, int | None]]


def by_class(
    text: str, head: Sequence[str], rows: Sequence[Sequence[str]], curves: Sequence[Line]
) -> Section:
    """Return each class's figures, and its precision against its recall. The worst come first."""
    for kind, limit in (("table", _LISTED), ("curves", _PLOTTED)):
        if len(rows) > limit:
            text += f" Of {len(rows)} classes, the worst {limit} are in the {kind}."
    plotted = charts(curves[:_PLOTTED], "recall", "precision", unit_square=True)
    return Section("Classes", text, [Table(head, rows[:_LISTED])], plotted)


def confusion_matrix(
    text: str, counts: Confusions, classes: Sequence[str], background: bool
) -> Section:
    """Return the matrix. Beyond a limit, the classes with the fewest mistakes share a row."""
    mistakes = Counter(dict.fromkeys(range(len(classes)), 0))
    for (true, predicted), count in counts.items():
        mistakes.update(
            {n: count * (true != predicted) for n in (true, predicted) if n is not None}
        )
    shown = sorted(label for label, _ in mistakes.most_common(_IN_MATRIX))
    names = [classes[label] for label in shown] + ["(other classes)"] * (len(classes) > len(shown))
    places: Mapping[int | None, int] = {None: len(names), **{n: i for i, n in enumerate(shown)}}
    names += ["(background)"] * background
    cells = [[0] * len(names) for _ in names]
    for (true, predicted), count in counts.items():
        cells[places.get(true, len(shown))][places.get(predicted, len(shown))] += count
    rows = [[name, *map(str, row)] for name, row in zip(names, cells, strict=True)]
    shades = [
        [count / max(sum(row), 1) * (1 if i == j else -1) for j, count in enumerate(row)]
        for i, row in enumerate(cells)
    ]
    return Section(
        "Confusion matrix", text, [Table(["label ↓, prediction →", *names], rows, shades)]
    )
