"""The results of ``compare``, as a table in three forms and a plot."""

import csv
import io
import re
import statistics
from typing import NamedTuple

import numpy as np

from ...engine.metrics import flattered
from ...errors import InputError
from ...messages import table
from ...output import Output
from ...tree import Settings
from ...urls import without_secrets
from .interval import margin
from .plot import score_against_time

FILES = ("comparison.md", "comparison.csv", "comparison.png")
_INFERENCE, _TRAINING = "inference (ms)", "training (min)"
# Key in metrics.json: heading, unit and digits.
_COSTS = {
    "parameters": ("parameters (M)", 1e6, 1),
    "multiply_adds": ("multiply-adds (G)", 1e9, 2),
    "inference_ms": (_INFERENCE, 1, 1),
    "train_seconds": (_TRAINING, 60, 1),
    "peak_memory_mb": ("memory (GB)", 1024, 2),
}
_EQUAL = 1e-6


class Gain(NamedTuple):
    """A contender's mean score less the baseline's. Without any spread, it has no interval."""

    mean: float
    low: float | None = None
    high: float | None = None
    over_items: bool = False

    def __str__(self) -> str:
        if self.low is None or self.high is None:
            return f"{self.mean:+.3f}"
        verdict = "better" if self.low > 0 else "worse" if self.high < 0 else "no difference shown"
        scope = "" if self.over_items else " (over seeds alone)"
        interval = f"{self.low:+.3f} to {self.high:+.3f}"
        return f"{self.mean:+.3f}, 95% interval {interval}{scope}: {verdict}"


def _gain(runs: list[Settings], baseline: list[Settings], key: str) -> Gain:
    ours, theirs = (np.array([run["metrics"][key] for run in side]) for side in (runs, baseline))
    mean = float((ours - theirs).mean())
    if len(runs) == 1:
        return Gain(mean)
    left_out = [run.get("jackknife", {}).get("scores", {}).get(key) for run in runs + baseline]
    items = np.subtract(*np.split(np.array(left_out), 2)) if all(left_out) else None
    # Scores come in steps, so differences can be equal by chance. The seeds then count as unpaired.
    unpaired = float(np.hypot(*np.std([ours, theirs], 1, ddof=1)))
    spread = None if np.ptp(ours - theirs) > _EQUAL else unpaired
    if (half := margin(ours - theirs, items, spread)) < _EQUAL:
        return Gain(mean)
    return Gain(mean, mean - half, mean + half, items is not None)


def _share_test_items(runs: list[Settings]) -> bool:
    return len({run["jackknife"]["items"] for run in runs if "jackknife" in run}) < 2


def _spread(values: list[float]) -> float | None:
    return statistics.stdev(values) if len(values) > 1 else None


def _csv_text(text: str) -> str:
    """Escape a cell that a spreadsheet would run as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", " ".join(text.split()))


class Comparison:
    """A report on each contender's metrics.json per seed. The first one is the baseline."""

    def __init__(self, results: dict[str, list[Settings]], headline: dict[str, str]) -> None:
        self.starts = {
            name: without_secrets(runs[0]["starting_weights"] or "none")
            for name, runs in results.items()
        }
        self.trained_on = {name: runs[0].get("trained_on", 0) for name, runs in results.items()}
        (self.baseline, first), *others = results.items()
        self.seeds, every = len(first), [run for runs in results.values() for run in runs]
        scored = set.intersection(*(set(run["metrics"]) for run in every))
        self.scores = {label: key for key, label in headline.items() if key in scored}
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
        marked = {name: count for name, count in self.trained_on.items() if count}
        lines += [f"Warning: for {name}, {flattered(count)}" for name, count in marked.items()]
        for name in list(self.starts)[1:]:
            if name not in self.gains:
                lines.append(f"{name} was scored on other test data, so it does not compare.")
            for label, gain in self.gains.get(name, {}).items():
                lines.append(f"{name} against {self.baseline}: {label} {gain}.")
                if gain.low is None and self.seeds > 1:
                    lines[-1] += " All seeds scored the same, which gives no interval."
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
            columns = [column[name] for column in self.columns.values()]
            figures = [f(values) for values in columns for f in (statistics.mean, _spread)]
            for gain in self.gains.get(name, {}).values():
                figures += [gain.mean, gain.low, gain.high]
            figures += [None] * (len(headings) - len(figures))
            rounded = [figure and round(figure, 5) for figure in figures]
            records.append([name, _csv_text(start), self.seeds, *rounded])
        if any(self.trained_on.values()):
            counts = ["scored images trained on", *self.trained_on.values()]
            for record, count in zip(records, counts, strict=True):
                record.append(count)
        return records

    def write(self, output: Output) -> None:
        markdown, sheet, picture = FILES
        output.write_text(markdown, self._markdown())
        csv.writer(text := io.StringIO()).writerows(self._records())
        output.write_text(sheet, text.getvalue())
        scores = {label: self.columns[label] for label in self.scores}
        times = {t: self.columns[t] for t in (_INFERENCE, _TRAINING) if t in self.columns}
        output.write_figure(picture, score_against_time(scores, times), dpi=150)
