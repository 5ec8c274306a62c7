"""The results of ``compare``, as a table in three forms and a plot."""

import csv
import re
import statistics
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...checkpoint.read import Settings
from ...errors import InputError
from ...files import atomic
from ...messages import table
from .interval import margin
from .plot import score_against_time

_INFERENCE, _TRAINING = "inference (ms)", "training (min)"
# Key in metrics.json: heading, unit and digits.
_COSTS = {
    "parameters": ("parameters (M)", 1e6, 1),
    "multiply_adds": ("multiply-adds (G)", 1e9, 2),
    "inference_ms": (_INFERENCE, 1, 1),
    "train_seconds": (_TRAINING, 60, 1),
    "peak_memory_mb": ("memory (GB)", 1024, 2),
}


class Gain(NamedTuple):
    """A contender's mean score less the baseline's. One seed gives no interval."""

    mean: float
    low: float | None = None
    high: float | None = None
    over_items: bool = False

    def __str__(self) -> str:
        if self.low is None or self.high is None:
            return f"{self.mean:+.3f}"
        verdict = "better" if self.low > 0 else "worse" if self.high < 0 else "no difference shown"
        scope = "" if self.over_items else " (over seeds alone)"
        return (
            f"{self.mean:+.3f}, 95% interval {self.low:+.3f} to {self.high:+.3f}{scope}: {verdict}"
        )


def _gain(runs: list[Settings], baseline: list[Settings], key: str) -> Gain:
    ours, theirs = (np.array([run["metrics"][key] for run in side]) for side in (runs, baseline))
    mean = float((ours - theirs).mean())
    if len(runs) == 1:
        return Gain(mean)
    left_out = [run.get("jackknife", {}).get("scores", {}).get(key) for run in runs + baseline]
    items = np.subtract(*np.split(np.array(left_out), 2)) if all(left_out) else None
    half = margin(ours - theirs, items)
    return Gain(mean, mean - half, mean + half, items is not None)


def _share_test_items(runs: list[Settings]) -> bool:
    return len({run["jackknife"]["items"] for run in runs if "jackknife" in run}) < 2


def _spread(values: list[float]) -> float | None:
    return statistics.stdev(values) if len(values) > 1 else None


def _csv_text(text: str) -> str:
    """A spreadsheet would run a cell that starts with one of these as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", " ".join(text.split()))


class Comparison:
    """``results`` holds each contender's metrics.json per seed. The first is the baseline."""

    def __init__(self, results: dict[str, list[Settings]], headline: dict[str, str]) -> None:
        self.starts = {
            name: runs[0]["starting_weights"] or "none" for name, runs in results.items()
        }
        (self.baseline, first), *others = results.items()
        self.seeds, every = len(first), [run for runs in results.values() for run in runs]
        self.scores = {
            label: key
            for key, label in headline.items()
            if all(key in run["metrics"] for run in every)
        }
        if not self.scores:
            raise InputError(f"The config scores none of {', '.join(headline)}.")
        self.digits = dict.fromkeys(self.scores, 3)
        self.columns = {
            label: {name: [run["metrics"][key] for run in runs] for name, runs in results.items()}
            for label, key in self.scores.items()
        }
        for key, (label, unit, digits) in _COSTS.items():
            if all(run.get(key) is not None for run in every):
                self.digits[label] = digits
                self.columns[label] = {n: [r[key] / unit for r in rs] for n, rs in results.items()}
        self.gains = {
            name: {label: _gain(runs, first, key) for label, key in self.scores.items()}
            for name, runs in others
            if _share_test_items(runs + first)
        }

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
        lines = [f"± is the standard deviation over {self.seeds} seeds."]
        if self.seeds == 1:
            lines = ["One seed gives no interval, so a difference may be chance. Add --seeds 5."]
        for name in list(self.starts)[1:]:
            if name not in self.gains:
                lines.append(f"{name} was scored on other test data, so it does not compare.")
            for label, gain in self.gains.get(name, {}).items():
                lines.append(f"{name} against {self.baseline}: {label} {gain}.")
        return lines

    def __str__(self) -> str:
        return "\n".join([table(self.rows()), "", *self.verdicts()])

    def _markdown(self) -> str:
        rows = [list(map(_markdown_text, row)) for row in self.rows()]
        rows.insert(1, ["---"] * len(rows[0]))
        lines = [f"| {' | '.join(row)} |" for row in rows]
        return "\n".join([*lines, "", *(f"- {_markdown_text(v)}" for v in self.verdicts()), ""])

    def _records(self) -> list[list[object]]:
        headings = [f"{label}{part}" for label in self.columns for part in ("", " sd")]
        headings += [f"{s} gain{part}" for s in self.scores for part in ("", " low", " high")]
        records: list[list[object]] = [["backbone", "starting weights", "seeds", *headings]]
        for name, start in self.starts.items():
            figures = [
                f(c[name]) for c in self.columns.values() for f in (statistics.mean, _spread)
            ]
            for gain in self.gains.get(name, {}).values():
                figures += [gain.mean, gain.low, gain.high]
            figures += [None] * (len(headings) - len(figures))
            rounded = [figure and round(figure, 5) for figure in figures]
            records.append([name, _csv_text(start), self.seeds, *rounded])
        return records

    def write(self, folder: Path) -> None:
        with atomic(folder / "comparison.md") as partial:
            partial.write_text(self._markdown(), encoding="utf-8")
        with (
            atomic(folder / "comparison.csv") as partial,
            partial.open("w", encoding="utf-8", newline="") as file,
        ):
            csv.writer(file).writerows(self._records())
        scores = {label: self.columns[label] for label in self.scores}
        times = {t: self.columns[t] for t in (_INFERENCE, _TRAINING) if t in self.columns}
        with atomic(folder / "comparison.png") as partial:
            score_against_time(scores, times).savefig(partial, format="png", dpi=150)
