"""How the files beside this one were made. They are a record: never write them again.

With commit 8524bbf installed, run in an empty folder, whose path ends up inside the files:

    python write_files.py OUTPUT_FOLDER
"""

import shutil
import sys
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import torch

from acshift_mm import PlainResNet
from acshift_mm.cli.main import main
from acshift_mm.tasks.classification.demo import draw_dataset as draw_patterns
from acshift_mm.tasks.detection.demo import draw_dataset as draw_shapes
from acshift_mm.tasks.reid.demo import draw_dataset as draw_people

HERE, OUTPUT = Path(__file__).parent, Path(sys.argv[1])
DISTILL = "distill --backbone shift4c_r50 --teacher teacher.pth --data-root data/shapes --size 64"
DISTILL += " --batch-size 4 --steps 4 --work-dir distill"


def run(command, status=0):
    assert main(command.split()) == status


def keep(*names):
    for name in names:
        (OUTPUT / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(name, OUTPUT / name)


def train(task, data, more=""):
    shutil.copy(HERE / "configs" / f"{task}.py", ".")
    flags = f"--data-root data/{data}" if data else "--demo"
    run(f"train {task}.py {flags} --work-dir {task} --seed 0 {more}")


draw_shapes(Path("data/shapes"), {"train": 8, "val": 4})
draw_patterns(Path("data/patterns"), {"train": 6, "val": 4})
draw_people(Path("data/people"), 5, 4)
shutil.make_archive(str(OUTPUT / "data"), "zip", ".", "data")

train("detection", "shapes")
train("classification", "patterns", "--backbone shift4c_r50")
train("reid", "people")
train("graph", None)
for task in ("detection", "classification", "reid", "graph"):
    keep(f"{task}/metrics.json")
keep("detection/epoch_20.pth", "detection/detection.py", "detection/last_checkpoint")
keep("detection/detections.bbox.json")
keep("classification/epoch_3.pth", "classification/classification.py")
keep(*map(str, Path("classification").glob("best_*.pth")))
keep("reid/iter_4.pth", "graph/seed_0.pth")
run("infer classification/epoch_4.pth data/patterns/val --out-dir classification")
run("infer reid/iter_4.pth data/people/query --out-dir reid")
keep("classification/epoch_4.pth", "classification/predictions.json", "reid/embeddings.npz")

torch.manual_seed(0)
teacher = PlainResNet(50, base_channels=2)
for _ in range(40):
    teacher(torch.randn(4, 3, 64, 64))
torch.save(teacher.state_dict(), "teacher.pth")
descent = import_module("acshift_mm.workflows.distill.descent")
with patch.object(descent, "_ROUND", 2):
    with patch.object(descent._FreshCrops, "set_epoch", side_effect=[None, KeyboardInterrupt]):
        run(DISTILL, 130)
    keep("teacher.pth", "distill/epoch_1.pth")
    run(f"{DISTILL} --resume")
keep("distill/backbone.pth")
