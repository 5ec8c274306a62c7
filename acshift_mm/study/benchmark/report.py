"""A benchmark's medians and ratios, as a table and a plot."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ...messages import table
from .contenders import Contender

Row = dict[str, Any]
_RATIOS = {
    "to_resnet": "× ResNet",
    "to_unshifted": "× unshifted",
    "to_float32": "× float32",
    "to_pytorch": "× PyTorch",
}


def _quartiles(values: Any) -> dict[str, float]:
    return dict(zip(("low", "median", "high"), np.percentile(values, (25, 50, 75)), strict=True))


def _ratio(row: Row, base: Row) -> dict[str, Any]:
    times = _quartiles(np.divide(row["seconds"], base["seconds"]))
    known = "memory_mb" in row and "memory_mb" in base
    memory = dict(memory=row["memory_mb"] / base["memory_mb"]) if known else {}
    return dict(of=base["name"], **times, **memory)


def summarize(contenders: Sequence[Contender], measured: Sequence[Row]) -> list[Row]:
    """Return a row per contender, with ratios taken round by round: to the fastest library's ResNet
    of the same depth, precision and runtime, and to the twins that differ in one variant.
    """
    pairs = zip(contenders, measured, strict=True)
    rows = {c: dict(name=str(c), **row, time=_quartiles(row["seconds"])) for c, row in pairs}
    for contender, row in rows.items():
        peers = [r for c, r in rows.items() if c.library and c.league == contender.league]
        bases = dict(
            to_resnet=min(peers, key=lambda peer: peer["time"]["median"], default=None),
            to_unshifted=rows.get(contender.twin("unshifted")),
            to_float32=rows.get(contender.without("int8")),
            to_pytorch=rows.get(contender.twin("pytorch")),
        )
        for key, base in bases.items():
            if base and (base is not row or key == "to_resnet"):
                row[key] = _ratio(row, base)
    return list(rows.values())


def _cell(figures: dict[str, float] | None, scale: int, digits: int) -> str:
    if not figures:
        return ""
    median, low, high = (f"{scale * figures[key]:.{digits}f}" for key in ("median", "low", "high"))
    return f"{median} ({low}–{high})"


def as_table(rows: Sequence[Row]) -> str:
    columns = {
        "": [row["name"] for row in rows],
        "ms (quartiles)": [_cell(row["time"], 1000, 1) for row in rows],
        **{title: [_cell(row.get(key), 1, 2) for row in rows] for key, title in _RATIOS.items()},
        "MB": [f"{row['memory_mb']:.0f}" if "memory_mb" in row else "" for row in rows],
        "layout": [row["layout"] for row in rows],
    }
    filled = ([title, *cells] for title, cells in columns.items() if any(cells))
    return table(list(zip(*filled, strict=True)))


def plot(cases: Sequence[dict[str, Any]]) -> Figure:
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
        peaks = [row.get("memory_mb", 0) for row in case["rows"]]
        memory.barh(names, peaks, color=colors)
        memory.set(xlabel="peak memory (MB)", visible=any(peaks))
    panels[0, 0].invert_yaxis()
    return figure
