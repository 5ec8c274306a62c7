"""The results of ``compare``, as a table in three forms and a plot."""

import csv
import re
import statistics
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from ..errors import InputError
from ..files import atomic
from ..messages import table

# Key in metrics.json: heading, unit and digits.
_COSTS = {
    "parameters": ("parameters (M)", 1e6, 1),
    "train_seconds": ("training (min)", 60, 1),
    "peak_memory_mb": ("memory (GB)", 1024, 2),
}


def _spread(values: list[float]) -> float | None:
    return statistics.stdev(values) if len(values) > 1 else None


def _csv_text(text: str) -> str:
    """A spreadsheet would run a cell that starts with one of these as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", " ".join(text.split()))


class Comparison:
    """``results`` holds each backbone's metrics.json per seed. The first is the baseline."""

    def __init__(self, results: dict[str, list[dict[str, Any]]], headline: dict[str, str]) -> None:
        self.starts = {
            name: runs[0]["starting_weights"] or "none" for name, runs in results.items()
        }
        self.baseline, first = next(iter(results.items()))
        self.seeds = len(first)
        self.scores = {label: key for key, label in headline.items() if key in first[0]["metrics"]}
        if not self.scores:
            raise InputError(f"The config scores none of {', '.join(headline)}.")
        self.digits = dict.fromkeys(self.scores, 3)
        self.columns = {
            label: {name: [run["metrics"][key] for run in runs] for name, runs in results.items()}
            for label, key in self.scores.items()
        }
        for key, (label, unit, digits) in _COSTS.items():
            if first[0].get(key) is not None:
                self.digits[label] = digits
                self.columns[label] = {n: [r[key] / unit for r in rs] for n, rs in results.items()}

    def _cell(self, label: str, name: str) -> str:
        values, digits = self.columns[label][name], self.digits[label]
        spread = _spread(values)
        varies = spread or (spread is not None and label in self.scores)
        mean = f"{statistics.mean(values):.{digits}f}"
        return f"{mean} ± {spread:.{digits}f}" if varies else mean

    def rows(self) -> list[list[str]]:
        return [["backbone", *self.columns, "starting weights"]] + [
            [name, *(self._cell(label, name) for label in self.columns), start]
            for name, start in self.starts.items()
        ]

    def verdicts(self) -> list[str]:
        if self.seeds == 1:
            return ["One seed has no spread, so a difference may be chance. Add --seeds 3."]
        lines = [f"± is the standard deviation over {self.seeds} seeds."]
        for name in list(self.starts)[1:]:
            for label in self.scores:
                ours, theirs = self.columns[label][name], self.columns[label][self.baseline]
                difference = statistics.mean(ours) - statistics.mean(theirs)
                spread = statistics.stdev(ours) + statistics.stdev(theirs)
                side = "within" if abs(difference) <= spread else "beyond"
                lines.append(
                    f"{name} against {self.baseline}: {label} {difference:+.3f}, {side} the "
                    f"spread ({spread:.3f}, the sum of both)."
                )
        return lines

    def __str__(self) -> str:
        return "\n".join([table(self.rows()), "", *self.verdicts()])

    def _markdown(self) -> str:
        rows = [list(map(_markdown_text, row)) for row in self.rows()]
        rows.insert(1, ["---"] * len(rows[0]))
        lines = [f"| {' | '.join(row)} |" for row in rows]
        return "\n".join([*lines, "", *(f"- {_markdown_text(v)}" for v in self.verdicts()), ""])

    def _records(self) -> list[list[Any]]:
        headings = [f"{label}{part}" for label in self.columns for part in ("", " sd")]
        records: list[list[Any]] = [["backbone", "starting weights", "seeds", *headings]]
        for name, start in self.starts.items():
            figures = [
                f(c[name]) for c in self.columns.values() for f in (statistics.mean, _spread)
            ]
            rounded = [figure and round(figure, 5) for figure in figures]
            records.append([name, _csv_text(start), self.seeds, *rounded])
        return records

    def _figure(self) -> Figure:
        figure = Figure(
            (2.6 * len(self.columns), 1.2 + 0.5 * len(self.starts)), layout="constrained"
        )
        panels = figure.subplots(1, len(self.columns), sharey=True, squeeze=False)[0]
        for panel, (label, column) in zip(panels, self.columns.items(), strict=True):
            for row, values in enumerate(column.values()):
                mean, colour = statistics.mean(values), f"C{row}"
                panel.errorbar(mean, row, xerr=_spread(values), fmt="o", color=colour, capsize=4)
                panel.plot(values, [row + 0.2] * len(values), "|", color=colour)
            panel.set_title(label)
            if label not in self.scores:
                panel.set_xlim(0, 1.1 * max(map(max, column.values())) or 1)
        panels[0].set_yticks(range(len(self.starts)), list(self.starts))
        panels[0].set_ylim(len(self.starts) - 0.5, -0.5)
        return figure

    def write(self, folder: Path) -> None:
        with atomic(folder / "comparison.md") as partial:
            partial.write_text(self._markdown(), encoding="utf-8")
        with (
            atomic(folder / "comparison.csv") as partial,
            partial.open("w", encoding="utf-8", newline="") as file,
        ):
            csv.writer(file).writerows(self._records())
        with atomic(folder / "comparison.png") as partial:
            self._figure().savefig(partial, format="png", dpi=150)
