"""Line charts, drawn by Matplotlib. Names stay out of them: the browser has the fonts for all."""

import io
from collections.abc import Sequence
from typing import NamedTuple

from numpy.typing import ArrayLike

from .sections import Chart, data_url

# Okabe and Ito's, which people with colour blindness can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")


class Line(NamedTuple):
    name: str
    x: ArrayLike
    y: ArrayLike


def _draw(lines: Sequence[Line], x_label: str, y_label: str, unit_square: bool) -> bytes:
    from matplotlib.figure import Figure

    axes = (figure := Figure((4.6, 3.2), layout="constrained")).subplots()
    for line, colour in zip(lines, COLOURS, strict=False):
        (drawn,) = axes.plot(line.x, line.y, color=colour)
        drawn.set_marker("o" if len(drawn.get_xydata()) < 30 else "")  # type: ignore[arg-type]
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.grid(alpha=0.3)
    if unit_square:
        axes.set(xlim=(0, 1), ylim=(0, 1.02))
    else:
        axes.locator_params("x", integer=True, min_n_ticks=1)
    figure.savefig(content := io.BytesIO(), format="svg", metadata=dict(Date=None, Creator=None))
    return content.getvalue()


def charts(
    lines: Sequence[Line], x_label: str, y_label: str, unit_square: bool = False
) -> list[Chart]:
    """Return as many charts as it takes to give each line a colour of its own."""
    groups = (lines[start : start + len(COLOURS)] for start in range(0, len(lines), len(COLOURS)))
    return [
        Chart(
            data_url(_draw(group, x_label, y_label, unit_square), "svg+xml"),
            [(line.name, colour) for line, colour in zip(group, COLOURS, strict=False)],
        )
        for group in groups
    ]
