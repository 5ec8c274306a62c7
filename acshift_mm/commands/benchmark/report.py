"""A benchmark's medians and ratios, as a table and a plot."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ...files import atomic
from ...messages import table
from .contenders import Contender

Row = dict[str, Any]


def _quartiles(values: Any) -> dict[str, float]:
    return dict(zip(("low", "median", "high"), np.percentile(values, (25, 50, 75)), strict=True))


def _ratio(row: Row, base: Row) -> dict[str, Any]:
    times = _quartiles(np.divide(row["seconds"], base["seconds"]))
    return dict(of=base["name"], **times, memory=row["memory_mb"] / base["memory_mb"])


def summarize(contenders: Sequence[Contender], measured: Sequence[Row]) -> list[Row]:
    """Adds ratios, round by round: to the fastest library's ResNet, and to the unshifted twin."""
    pairs = zip(contenders, measured, strict=True)
    rows = {c: dict(name=str(c), **row, time=_quartiles(row["seconds"])) for c, row in pairs}
    for contender, row in rows.items():
        peers = [r for c, r in rows.items() if c.library and c.peer_depth == contender.peer_depth]
        if peers:
            row["to_resnet"] = _ratio(row, min(peers, key=lambda peer: peer["time"]["median"]))
        if contender.unshifted in rows:
            row["to_unshifted"] = _ratio(row, rows[contender.unshifted])
    return list(rows.values())


def _cell(figures: dict[str, float] | None, scale: int, digits: int) -> str:
    if not figures:
        return ""
    median, low, high = (f"{scale * figures[key]:.{digits}f}" for key in ("median", "low", "high"))
    return f"{median} ({low}–{high})"


def as_table(rows: Sequence[Row]) -> str:
    lines = [
        [
            row["name"],
            _cell(row["time"], 1000, 1),
            *(_cell(row.get(key), 1, 2) for key in ("to_resnet", "to_unshifted")),
            f"{row['memory_mb']:.0f}",
            row["layout"],
        ]
        for row in rows
    ]
    return table([["", "ms (quartiles)", "× ResNet", "× unshifted", "MB", "layout"], *lines])


def plot(cases: Sequence[dict[str, Any]], path: Path) -> None:
    names = [row["name"] for row in cases[0]["rows"]]
    figure = Figure((11, len(cases) * (1 + 0.25 * len(names))), layout="constrained")
    panels = figure.subplots(len(cases), 2, sharey=True, squeeze=False)
    colors = ["0.6" if ":" in name else "C0" for name in names]
    for (time, memory), case in zip(panels, cases, strict=True):
        quartiles = [
            [row["time"][key] for row in case["rows"]] for key in ("low", "median", "high")
        ]
        low, median, high = 1000 * np.array(quartiles)
        time.barh(names, median, xerr=(median - low, high - median), color=colors)
        time.set(title=case["title"], xlabel="ms per step: median and quartiles")
        memory.barh(names, [row["memory_mb"] for row in case["rows"]], color=colors)
        memory.set(xlabel="peak memory (MB)")
    panels[0, 0].invert_yaxis()
    with atomic(path) as partial:
        figure.savefig(partial, format="png", dpi=100)
