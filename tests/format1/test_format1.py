"""What releases stored still opens, scores and resumes. See write_files.py and write_exports.py."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import acshift_mm
from acshift_mm import ShiftResNet
from tests.helpers import cli, opened, read_json, scores

HERE = Path(__file__).parent
STORED = HERE / "files"
DATA = dict(detection="shapes", classification="patterns", reid="people")
DISTILL = "distill --backbone shift4c_r50 --teacher teacher.pth --data-root data/shapes --size 64"
DISTILL += " --batch-size 4 --steps 4 --work-dir distill --resume"


@pytest.fixture(autouse=True)
def copy(tmp_path, monkeypatch):
    """The user's folder, moved to another place."""
    for folder in (STORED, HERE / "configs"):
        shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    shutil.unpack_archive(tmp_path / "data.zip", tmp_path)
    monkeypatch.chdir(tmp_path)


def data(task):
    if task in ("reid", "graph"):
        pytest.importorskip(dict(reid="torchreid", graph="torch_geometric")[task])
    return ["--data-root", f"data/{DATA[task]}"] if task in DATA else ["--demo"]


@pytest.mark.parametrize(
    "task, config, checkpoint",
    [
        ("detection", "detection.py", "epoch_20.pth"),
        ("detection", "detection/detection.py", "epoch_20.pth"),
        ("classification", "classification.py", "epoch_4.pth"),
        ("classification", "classification/classification.py", "epoch_4.pth"),
        ("reid", "reid.py", "iter_4.pth"),
    ],
)
def test_checkpoints_and_saved_configs_give_the_stored_scores(task, config, checkpoint):
    assert cli("test", config, f"{task}/{checkpoint}", *data(task), "--work-dir", "scored") == 0
    assert scores("scored") == pytest.approx(scores(STORED / task), abs=2e-3)


def test_a_saved_classifier_config_reads_its_own_data_set():
    moved = ["--cfg-options", "test_dataloader.dataset.source=data/patterns/val"]
    files = ["classification/classification.py", "classification/epoch_4.pth"]
    assert cli("test", *files, "--work-dir", "scored", *moved) == 0
    assert scores("scored") == pytest.approx(scores(STORED / "classification"))


def test_a_graph_model_gives_its_stored_score():
    assert cli("test", "graph.py", "graph/seed_0.pth", *data("graph"), "--work-dir", "scored") == 0
    stored = read_json(STORED / "graph/metrics.json")["accuracies"][0]
    assert scores("scored")["graph/accuracy"] == pytest.approx(stored)


def test_a_detector_finds_the_stored_boxes():
    assert cli("infer", "detection/epoch_20.pth", "data/shapes/val", "--score-thr", 0) == 0
    found = read_json("outputs/predictions.json")[0]["objects"][:3]
    stored = read_json(STORED / "detection/detections.bbox.json")[:3]
    for key in ("score", "bbox"):
        np.testing.assert_allclose([o[key] for o in found], [o[key] for o in stored], atol=0.01)


def test_a_classifier_gives_the_stored_probabilities():
    def probabilities(folder):
        rows = read_json(Path(folder, "predictions.json"))
        return {(n, c["class"]): c["score"] for n, row in enumerate(rows) for c in row["classes"]}

    assert cli("infer", "classification/epoch_4.pth", "data/patterns/val") == 0
    stored = probabilities(STORED / "classification")
    assert probabilities("outputs") == pytest.approx(stored, abs=1e-4)


def test_a_reid_model_gives_the_stored_embeddings():
    assert cli("infer", "reid/iter_4.pth", Path(data("reid")[1], "query")) == 0
    now, then = (np.load(Path(f, "embeddings.npz")) for f in ("outputs", STORED / "reid"))
    np.testing.assert_allclose(now["embeddings"], then["embeddings"], atol=1e-4)


@pytest.mark.parametrize(
    "task, longer, checkpoint, steps",
    [
        ("detection", "train_cfg.max_epochs=21", "epoch_21.pth", 84),
        ("reid", "schedule.steps=6", "iter_6.pth", 6),
    ],
)
def test_runs_resume_with_their_optimiser(task, longer, checkpoint, steps):
    flags = [*data(task), "--work-dir", task, "--resume", "--cfg-options", longer]
    assert cli("train", f"{task}.py", *flags) == 0
    optimizer = opened(f"{task}/{checkpoint}")["optimizer"]
    assert {int(state["step"]) for state in optimizer["state"].values()} >= {steps}
    now, then = (read_json(Path(f, task, "metrics.json")) for f in (".", STORED))
    assert now["steps"] == steps and now["seed"] == 0
    assert all(type(now[key]) is type(then[key]) for key in then)


def test_a_one_cycle_run_resumes_on_its_schedule_and_keeps_its_best():
    Path("classification/epoch_4.pth").unlink()
    flags = [*data("classification"), "--work-dir", "classification", "--resume"]
    assert cli("train", "classification.py", *flags, "--backbone", "shift4c_r50") == 0
    now, then = (opened(Path(f, "classification/epoch_4.pth")) for f in (".", STORED))
    assert now["optimizer"]["param_groups"][0]["lr"] == then["optimizer"]["param_groups"][0]["lr"]
    best = read_json("classification/metrics.json")["best"]["accuracy/top1"]
    assert Path(best["checkpoint"]).resolve().parent == Path("classification").resolve()
    assert Path(best["checkpoint"]).is_file()


def test_a_graph_run_keeps_its_finished_seed():
    assert cli("train", "graph.py", *data("graph"), "--work-dir", "graph", "--resume") == 0
    assert Path("graph/seed_0.pth").read_bytes() == (STORED / "graph/seed_0.pth").read_bytes()
    now, then = (read_json(Path(f, "graph/metrics.json")) for f in (".", STORED))
    assert now["accuracies"][0] == pytest.approx(then["accuracies"][0])
    assert then.keys() <= now.keys()


def test_distilled_weights_load_whole():
    backbone = ShiftResNet(50, base_channels=2, pretrained="distill/backbone.pth")
    backbone.init_weights()
    stored = opened("distill/backbone.pth")["state_dict"]
    torch.testing.assert_close(dict(backbone.state_dict()), dict(stored), rtol=0, atol=0)


def test_a_distillation_resumes(monkeypatch):
    monkeypatch.setattr("acshift_mm.compress.distill.descent._ROUND", 2)
    Path("distill/backbone.pth").unlink()
    assert cli(*DISTILL.split()) == 0
    now, then = (
        opened(Path(folder, "distill/backbone.pth"))["meta"]["acshift_mm"]["distillation"]
        for folder in (".", STORED)
    )
    assert [point["step"] for point in now["progress"]] == [0, 2, 4]
    assert now["progress"][-1]["errors"] == pytest.approx(then["progress"][-1]["errors"], abs=0.02)


EXPORTS = [f"{task}{kind}" for task in DATA for kind in ("_shared", ".onnx")]


@pytest.mark.parametrize("name", [*EXPORTS, "shrunk/epoch_2.pth"])
def test_shared_shrunk_and_onnx_models_give_their_stored_outputs(name):
    task = next((task for task in DATA if task in name), "detection")
    stem, flags = "exports/" + Path(name).parts[0].replace(".", "_"), data(task)
    if "onnx" in name:
        pytest.importorskip("onnxruntime")
    images = Path(flags[1], "query" if task == "reid" else "val")
    results = acshift_mm.load(f"exports/{name}", score_thr=0)(images)
    for key, stored in np.load(f"{stem}.npz").items():
        if key == "rows":
            rows = [getattr(each, "scores", each) for each in results]
            np.testing.assert_allclose(rows, stored, atol=1e-4)
        elif key == "masks":
            assert (results[0].masks[:3] != stored[:3]).sum() <= 0.01 * stored[:3].sum() > 0
        else:
            np.testing.assert_allclose(getattr(results[0], key)[:3], stored[:3], atol=0.01)
    configs = {"shared": f"exports/{name}/config.py", "pth": "exports/shrunk/shrunk.py"}
    config = configs.get(re.split("[._]", name)[-1], f"{task}.py")
    assert cli("test", config, f"exports/{name}", *flags, "--work-dir", "scored") == 0
    stored = read_json(f"{stem}.json")["metrics"]
    if name == "detection_shared" and torch.__version__ < "2.2":
        # What 536c9a6 itself scores on PyTorch 2.1 with compiled mmcv.
        stored = {"coco/bbox_mAP": 0.211, "coco/segm_mAP": 0.245}
    assert {key: scores("scored")[key] for key in stored} == pytest.approx(stored, abs=2e-3)
