"""Each contender's scores against its time."""

from collections.abc import Mapping
from statistics import mean

from matplotlib.figure import Figure

# By heading and by contender, a value for each seed.
Columns = Mapping[str, Mapping[str, list[float]]]
_MARKERS = "osD^vP"
# Scores that differ by less would otherwise fill the axis, or have no axis at all.
_LEAST_MARGIN = 0.01


def score_against_time(scores: Columns, times: Columns) -> Figure:
    figure = Figure((1 + 4 * len(times), 0.8 + 2.8 * len(scores)), layout="constrained")
    rows = figure.subplots(len(scores), len(times), sharex="col", sharey="row", squeeze=False)
    for panels, (score, heights) in zip(rows, scores.items(), strict=True):
        low, high = min(map(min, heights.values())), max(map(max, heights.values()))
        margin = max(0.1 * (high - low), _LEAST_MARGIN)
        for panel, (time, spans) in zip(panels, times.items(), strict=True):
            for number, name in enumerate(heights):
                look = f"C{number % 10}{_MARKERS[number % len(_MARKERS)]}"
                x, y = spans[name], heights[name]
                panel.plot(x, y, look, markersize=3, alpha=0.5, clip_on=False)
                panel.plot(mean(x), mean(y), look, markersize=9, label=name, clip_on=False)
            panel.set_xlim(0, 1.1 * max(map(max, spans.values())) or 1)
            panel.set_ylim(max(low - margin, 0), min(high + margin, max(high, 1)))
            panel.ticklabel_format(useOffset=False)
            panel.set(xlabel=time, ylabel=score)
            panel.label_outer()
            panel.grid(alpha=0.3)
    figure.suptitle("Large marks are means, and small ones single seeds", fontsize=10)
    figure.legend(*rows[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure
