"""Trained detectors' AP against their time in ONNX Runtime, as a table and a plot.

python benchmarks/ap_against_time.py IMAGES PLOT.png LABEL=WORK_DIR[,WORK_DIR...] [LABEL=...]

A label's folders are its seeds, and the first label is the baseline. Each folder gets a model.onnx.
"""

import json
import sys
from pathlib import Path
from statistics import mean

from matplotlib.figure import Figure

import acshift_mm
from acshift_mm.data.image_check import spread
from acshift_mm.data.image_files import images_in
from acshift_mm.deploy.export import Export, export
from acshift_mm.engine.costs import milliseconds
from acshift_mm.messages import table
from acshift_mm.tasks.detection.task import HEADLINE

images, plot, *given = sys.argv[1:]
folders = {label: paths.split(",") for label, _, paths in (text.rpartition("=") for text in given)}
pictures, runs, steps = spread(images_in(Path(images)), 20), {}, {}
for folder in (folder for listed in folders.values() for folder in listed):
    runs[folder] = json.loads(Path(folder, "metrics.json").read_bytes())
    if not (file := Path(folder, "model.onnx")).exists():
        export(Export(runs[folder]["checkpoint"], file, whole_model=True))
    model = acshift_mm.load(file)
    steps[folder] = (model.model.network.run, list(map(model.network_input, pictures)))
times = dict(zip(steps, milliseconds(list(steps.values())), strict=True))

figure = Figure((9, 3.8), layout="constrained")
panels = figure.subplots(1, len(HEADLINE))
rows, baseline = [["", *HEADLINE.values(), "ms", "ratio"]], None
for number, (label, listed) in enumerate(folders.items()):
    ms, row = [times[folder] for folder in listed], [label]
    baseline = baseline or mean(ms)
    for panel, (key, name) in zip(panels, HEADLINE.items(), strict=True):
        scores = [runs[folder]["metrics"][key] for folder in listed]
        panel.plot(ms, scores, ".", color=f"C{number}", alpha=0.4)
        panel.plot(mean(ms), mean(scores), "osD^vP*X"[number % 8], color=f"C{number}", label=label)
        panel.set(xlabel="ms per image in ONNX Runtime", ylabel=name)
        panel.set_xlim(0, 1.1 * max(times.values()))
        row.append(f"{mean(scores):.3f} ({', '.join(f'{score:.3f}' for score in scores)})")
    rows.append([*row, f"{mean(ms):.0f}", f"{mean(ms) / baseline:.2f}"])
figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
figure.savefig(plot, dpi=110)
print(table(rows))
