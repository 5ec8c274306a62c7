"""How the files in ``files/exports`` were made. They are a record: never write them again.

With commit 536c9a6 installed, run in an empty folder, whose path ends up inside the files:

    python write_exports.py OUTPUT_FOLDER
"""

import shutil
import sys
from pathlib import Path

import numpy as np

import acshift_mm
from acshift_mm.cli.main import main

HERE, OUTPUT = Path(__file__).parent, Path(sys.argv[1])
IMAGES = dict(detection="shapes/val", classification="patterns/val", reid="people/query")


def run(command):
    assert main(command.split()) == 0


def keep(name, task, flags):
    """Store the model, its outputs on the task's images, and its scores."""
    data = f"data/{IMAGES[task]}"
    results = acshift_mm.load(name, score_thr=0)(data)
    if task == "detection":
        arrays = {key: getattr(results[0], key) for key in ("boxes", "scores", "labels", "masks")}
    else:
        arrays = dict(rows=np.stack([getattr(each, "scores", each) for each in results]))
    stem = Path(name).parts[0].replace(".", "_")
    np.savez_compressed(OUTPUT / f"{stem}.npz", **arrays)
    run(f"test {task}.py {name} {flags} --work-dir scored_{stem}")
    shutil.copy(f"scored_{stem}/metrics.json", OUTPUT / f"{stem}.json")
    (OUTPUT / name).parent.mkdir(exist_ok=True)
    (shutil.copytree if Path(name).is_dir() else shutil.copy)(name, OUTPUT / name)


OUTPUT.mkdir(parents=True)
shutil.unpack_archive(HERE / "files/data.zip")
for task, more in dict(detection="", classification="--backbone acnet_r50", reid="").items():
    shutil.copy(HERE / "configs" / f"{task}.py", ".")
    flags = f"--data-root data/{IMAGES[task].partition('/')[0]}"
    run(f"train {task}.py {flags} --work-dir {task} --seed 0 {more}")
    last = Path(task, "last_checkpoint").read_text()
    run(f"export {last} --format safetensors --out {task}_shared")
    keep(f"{task}_shared", task, flags)
    run(f"export {last} --whole-model --out {task}.onnx")
    keep(f"{task}.onnx", task, flags)

# At a width of 8, no layer is cheaper with shifts.
Path("detection.py").write_text(Path("detection.py").read_text().replace("w = 8", "w = 16"))
flags = "--data-root data/shapes"
run(f"train detection.py {flags} --work-dir wide --seed 0")
short = "--cfg-options train_cfg.max_epochs=2"
run(f"shrink wide/epoch_20.pth {flags} --work-dir shrunk --seed 0 --budget 0.6 {short}")
keep("shrunk/epoch_2.pth", "detection", flags)
for name in ("shrunk.py", "metrics.json"):
    shutil.copy(f"shrunk/{name}", OUTPUT / "shrunk")
