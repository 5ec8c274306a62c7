"""Exported detectors' AP against their time, side by side, as a table and a plot.

python benchmarks/ap_against_time.py DATA_ROOT PLOT.png LABEL=FILE.onnx [LABEL=FILE.onnx ...]

The first file is the baseline. Each is scored by `test`, in a folder beside it. Times are for 20 of
the validation images: of the call to ONNX Runtime, and from the image's file to its results.
"""

import sys
from pathlib import Path

from matplotlib.figure import Figure

import acshift_mm
from acshift_mm.config.job import Job
from acshift_mm.config.loading import load_config
from acshift_mm.data.image_check import spread
from acshift_mm.deploy.onnx_model import OnnxModel
from acshift_mm.deploy.runtime import OnnxNetwork
from acshift_mm.engine.costs import milliseconds
from acshift_mm.files import read_json
from acshift_mm.messages import table
from acshift_mm.tasks.detection.task import HEADLINE
from acshift_mm.tasks.run import run

root, plot, *given = sys.argv[1:]
files = {label: Path(path) for label, _, path in (text.rpartition("=") for text in given)}
tests, calls = {}, []
for label, file in files.items():
    if not (folder := file.with_name(f"{file.name}_test")).joinpath("metrics.json").exists():
        run(Job("", str(file), folder, data_root=Path(root)), tested=OnnxModel(file))
    tests[label] = read_json(folder / "metrics.json")
    data = load_config(folder / f"{file.stem}.py").test_dataloader.dataset
    listed = read_json(Path(data.ann_file)) or {}
    names = spread([image["file_name"] for image in listed["images"]], 20)
    pictures, model = [Path(data.data_prefix.img, name) for name in names], acshift_mm.load(file)
    calls += [(OnnxNetwork(file).run, list(map(model.network_input, pictures))), (model, pictures)]
times = milliseconds(calls)

scored = {key: name for key, name in HEADLINE.items() if key in tests[label]["metrics"]}
figure = Figure((9, 4), layout="constrained")
panels = figure.subplots(1, len(scored), squeeze=False)[0]
rows = [["", *scored.values(), "ms", "ratio", "from the file, ms", "ratio", "MB"]]
for number, (label, test) in enumerate(tests.items()):
    for panel, (key, name) in zip(panels, scored.items(), strict=True):
        panel.plot(times[2 * number], test["metrics"][key], "osD^vP*Xh"[number % 9], label=label)
        panel.set(xlabel="ms per image in ONNX Runtime", ylabel=name, xlim=(0, 1.1 * times[0]))
    row = [label, *(f"{test['metrics'][key]:.3f}" for key in scored)]
    for ms, baseline in zip(times[2 * number : 2 * number + 2], times, strict=False):
        row += [f"{ms:.1f}", f"{ms / baseline:.3f}"]
    rows.append([*row, f"{files[label].stat().st_size / 1e6:.1f}"])
figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
figure.savefig(plot, dpi=110)
print(table(rows))
