"""Change records at random, open them, and fail if anything that they name is touched.

It is a program of its own, because an audit hook stays for the life of its process.
"""

import copy
import random
import sys
from collections import Counter
from contextlib import redirect_stdout, suppress
from pathlib import Path

import numpy as np
import onnx
import safetensors.torch
import torch
from mmengine.config import Config

import acshift_mm
from acshift_mm.checkpoint.header import from_header, to_header
from acshift_mm.checkpoint.read import read_checkpoint
from acshift_mm.errors import InputError
from tests.helpers import ROOT, cli

MARK, EXPORTS, SCRATCH = "planted_name", ROOT / "tests/format1/files/exports", Path(sys.argv[1])
FILE, CODE = str(SCRATCH / f"{MARK}.py"), f"__import__('{MARK}')"
TEXTS = [FILE, CODE, MARK, f"{MARK}.run", f"mmdet.{MARK}.FPN", f"acshift_mm.{MARK}.ResNet"]
TEXTS += [f"http://127.0.0.1:9/{MARK}.pth", f"{{{{$UNSET:'+{CODE}+'}}}}", f"a': {CODE}, 'b"]
PARTS = [
    dict(type="torchvision/ConvertImageDtype", dtype=f"float32 if {CODE} else 0"),
    dict(type="KnowledgeDistillationSingleStageDetector", teacher_config=FILE),
    dict(type="Pretrained", checkpoint=FILE),
    dict(type="LoadImageFromFile", backend_args=dict(backend="lmdb", db_path=FILE)),
    dict(type="CameraMotionCompensation", warp_mode=CODE),
    dict(type="BN", _scope_=MARK),
    dict(type=CODE),
    dict(imports=[MARK]),
    dict(classes=FILE),
]
KEYS = ["type", "base", "_scope_", "default_scope", "custom_imports", "init_cfg", "pretrained"]
KEYS += ["metainfo", "classes", "norm_cfg", "act_cfg", "nms", "backend_args", "task", *TEXTS[-2:]]
WATCHED = ("open", "import", "os.", "subprocess.", "urllib.", "glob.", "shutil.", "pathlib.")
touched = []


def audit(event, arguments):
    if event == "socket.connect" or (event.startswith(WATCHED) and MARK in repr(arguments[0])):
        touched.append((event, arguments[0]))
        raise PermissionError(event)


def holders(node):
    if isinstance(node, dict | list):
        yield node
        for child in node.values() if isinstance(node, dict) else node:
            yield from holders(child)


def mutate(meta, draw):
    """Half of the changes are in the parts that are built, so that few are wasted."""
    config = meta["acshift_mm"]["config"]
    built = [config["model"], config.get("test_dataloader") or config["data"]]
    holder = draw.choice(list(holders(draw.choice([meta, built]))))
    value = copy.deepcopy(draw.choice([*TEXTS, *PARTS, None, 0, [], {}]))
    if isinstance(holder, list):
        holder.insert(draw.randint(0, len(holder)), value)
    else:
        holder[draw.choice(draw.choice([KEYS, list(holder) or KEYS]))] = value


def written(task, kind, draw):
    if kind == "onnx":
        model = onnx.load(EXPORTS / f"{task}.onnx")
        (entry,) = (each for each in model.metadata_props if each.key == "acshift_mm")
        mutate(meta := from_header(entry.value), draw)
        entry.value = to_header(meta)
        onnx.save(model, path := SCRATCH / "model.onnx")
        return path
    stored = read_checkpoint(EXPORTS / f"{task}_shared")
    mutate(stored.meta, draw)
    if kind == "checkpoint":
        torch.save(dict(state_dict=stored.state_dict, meta=stored.meta), SCRATCH / "model.pth")
        return SCRATCH / "model.pth"
    header = dict(acshift_mm=to_header(stored.meta))
    safetensors.torch.save_file(stored.state_dict, SCRATCH / "model.safetensors", header)
    return SCRATCH


def use(path, number):
    """Return whether it opens. The config of a shared folder is run, as its readers would."""
    out = SCRATCH / f"shared_{number}"
    if path.suffix == ".pth" and not cli("export", path, "--format", "safetensors", "--out", out):
        Config.fromfile(out / "config.py")
    try:
        model = acshift_mm.load(path)
    except InputError:
        return False
    with suppress(Exception):  # A size of 0 is no attack.
        model(np.zeros((40, 40, 3), np.uint8))
    return True


Path(FILE).write_text("run = print")
sys.path.append(str(SCRATCH))
sys.addaudithook(audit)
outcomes = Counter()
for number in range(int(sys.argv[2])):
    task = ("detection", "classification", "reid")[number % 3]
    kind = ("checkpoint", "folder", "onnx")[number // 3 % 3]
    with redirect_stdout(None):
        outcomes[kind, use(written(task, kind, random.Random(number)), number)] += 1
    assert not touched, (number, touched)
with suppress(PermissionError):
    Path(FILE).read_bytes()
assert touched, "The hook sees nothing."
print(len(outcomes), "outcomes")
