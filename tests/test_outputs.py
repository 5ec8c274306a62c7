"""No command loses an earlier result, an input, or what it had done when it was stopped."""

import errno
import json
import os
import shutil
import socket
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image

from acshift_mm.engine.work_dir import WorkDir
from acshift_mm.errors import InputError
from acshift_mm.output import Output
from acshift_mm.study import compare
from tests.helpers import ROOT, cli, read_json

RELEASED = ROOT / "tests/format1"
DETECTOR, CLASSIFIER = "files/detection/epoch_20.pth", "files/exports/classification_shared"
SHORT = "--cfg-options train_cfg.max_epochs=1"
TRAIN = f"configs/classification.py --data-root data/patterns {SHORT}"
DISTILL = "distill --backbone shift4c_r50 --data-root data/shapes --size 64 --steps 0"
# The command, with {input} for one that it reads; what that usually is; and one of its results.
COMMANDS = {
    "train": (f"train {TRAIN} --work-dir out --backbone-weights {{input}}", "none", "epoch_1.pth"),
    "test": ("test {input} --data-root data/patterns --work-dir out", CLASSIFIER, "metrics.json"),
    "show": (f"test {DETECTOR} --data-root data/shapes --show-dir out", None, "2_val_002.jpg"),
    "infer": (
        f"infer {CLASSIFIER} data/shapes/val/val_001.png {{input}} --out-dir out",
        "photo.jpg",
        "1_val_001.jpg",
    ),
    "embed": (
        "infer files/reid/iter_4.pth photo.jpg --gallery {input} --out-dir out",
        "data/people/query",
        "matches.jpg",
    ),
    "export": (
        "export {input} --backbone-only --out out/model.onnx",
        "files/reid/iter_4.pth",
        "model.onnx",
    ),
    "share": (
        "export {input} --format safetensors --out out",
        f"{CLASSIFIER}/model.safetensors",
        "model.safetensors",
    ),
    "config": (
        "config {input} --backbone acnet_r18 -o out/new.py",
        "configs/detection.py",
        "new.py",
    ),
    "visualize": (f"visualize {CLASSIFIER} {{input}} --out-dir out", "photo.jpg", "gamma.png"),
    "benchmark": (
        "benchmark --backbones resnet18 --sizes 64 --rounds 1 --batch 2 --out-dir out",
        None,
        "benchmark.json",
    ),
    "compare": (
        f"compare {TRAIN} --backbones acnet_r50 --seeds 1 --work-dir out",
        None,
        "comparison.md",
    ),
    "distill": (
        f"{DISTILL} --teacher {{input}} --work-dir out",
        "files/teacher.pth",
        "backbone.pth",
    ),
    "shrink": (
        "shrink {input} --data-root data/shapes --work-dir out --budget 0.9 --max-loss 1 " + SHORT,
        "wide.pth",
        "epoch_1.pth",
    ),
}
# People edit these results, or they took hours. The command asks, and does not move them.
REFUSING = ("share", "config", "distill")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for name in ("files", "configs"):
        shutil.copytree(RELEASED / name, tmp_path / name)
    shutil.unpack_archive(RELEASED / "files/data.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    Image.open("data/shapes/val/val_002.png").save("photo.jpg")
    Path("out").mkdir()


@pytest.fixture(params=COMMANDS)
def name(request, monkeypatch):
    if request.param in ("embed", "export"):
        pytest.importorskip("torchreid")
    if request.param == "shrink":
        shutil.copy(request.getfixturevalue("trained") / "epoch_12.pth", "wide.pth")
        monkeypatch.setattr("acshift_mm.compress.shrink.shipper_for", lambda *_: None)
    monkeypatch.setattr("acshift_mm.study.compare._train", compare._run)
    return request.param


def run(name, given=None):
    command, usual, _ = COMMANDS[name]
    return cli(*command.format(input=given or usual).split())


def contents(folder="out"):
    return {path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_an_earlier_result_is_kept_through_a_stop_and_a_whole_run(name, monkeypatch):
    (result := Path("out", COMMANDS[name][2])).write_bytes(b"earlier")
    if name in REFUSING:
        assert run(name) == 1 and contents() == {b"earlier"}
        result.unlink()

    def stop(partial, target, replace=Path.replace):
        if Path(target).resolve() == result.resolve():
            raise KeyboardInterrupt
        return replace(partial, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", stop)
        assert run(name) == 130
    assert not result.exists() and not [*Path("out").rglob(".*")]
    assert run(name) == 0 and result.stat().st_size > len(b"earlier")
    assert name in REFUSING or b"earlier" in contents()


@pytest.mark.parametrize("name", [name for name in COMMANDS if COMMANDS[name][1]], indirect=True)
def test_an_input_in_the_place_of_a_result_is_kept(name):
    usual, result = COMMANDS[name][1], COMMANDS["train" if name == "test" else name][2]
    stand_ins = dict(
        train="files/classification/epoch_3.pth",
        embed="photo.jpg",
        test=f"{CLASSIFIER}/model.safetensors",
    )
    content = Path(
        shutil.copy(stand_ins.get(name, usual), given := Path("out", result))
    ).read_bytes()
    if name == "train":  # A run's start moves with the earlier run, and is recorded there.
        assert cli("train", *TRAIN.split(), f"load_from={given}", "--work-dir", "out") == 0
        given = Path(read_json("out/metrics.json")["starting_weights"])
    else:
        assert run(name, given) == (name != "test")  # A test writes no checkpoint.
    assert given.read_bytes() == content


def test_pictures_replace_no_image_of_the_data(capsys):
    content = read_json(path := Path("data/shapes/annotations/instances_val.json"))
    shutil.move("data/shapes/val/val_002.png", "data/shapes/val/1_val_001.jpg")
    content["images"][1]["file_name"] = "1_val_001.jpg"
    path.write_text(json.dumps(content))
    before = contents("data")
    assert cli("test", DETECTOR, "--data-root", "data/shapes", "--show-dir", "data/shapes/val") == 1
    assert "is an input" in capsys.readouterr().err and contents("data") == before


@pytest.mark.parametrize("name", ["infer", "export", "benchmark", "visualize"], indirect=True)
def test_a_place_that_cannot_be_written_or_is_in_use_is_refused_before_the_work(
    name, monkeypatch, capsys
):
    monkeypatch.setattr(torch.nn.Module, "__call__", None)
    first = dict(infer="predictions.json", visualize="receptive_fields.png").get(
        name, COMMANDS[name][2]
    )
    with Output(Path("out"), [first]):
        assert run(name) == 1 and "Another run" in capsys.readouterr().err
    Path("out").rmdir()
    Path("out").touch()
    assert run(name) == 1


def test_earlier_predictions_move_with_their_pictures():
    def pictures(folder):
        rows = read_json(f"{folder}/predictions.json")
        return [Path(folder, Path(row["picture"]).name).read_bytes() for row in rows]

    assert cli("infer", CLASSIFIER, "data/patterns/val/rings", "--out-dir", "out") == 0
    first = pictures("out")
    assert cli("infer", CLASSIFIER, "data/patterns/val/checks", "--out-dir", "out") == 0
    assert pictures("out/earlier_1") == first != pictures("out")


def test_infer_does_not_read_its_own_drawings():
    for _ in range(2):
        assert cli("infer", CLASSIFIER, "data/shapes/val", "--out-dir", "data/shapes/val/out") == 0
        assert len(read_json("data/shapes/val/out/predictions.json")) == 4


def test_infer_keeps_what_it_did_before_an_image_that_fails(capsys):
    Image.new("RGB", (1000, 1)).save("rule.png")
    assert cli("infer", DETECTOR, "photo.jpg", "rule.png", "--out-dir", "out") == 1
    assert "rule.png cannot be resized" in capsys.readouterr().err
    (done,) = read_json("out/predictions.json")
    assert done["image"] == "photo.jpg" and Path(done["picture"]).is_file()


def test_a_stop_keeps_the_embeddings_that_are_done(monkeypatch):
    pytest.importorskip("torchreid")
    from acshift_mm.deploy.reid.task import Embedder

    monkeypatch.setattr(
        Embedder, "predict", Mock(side_effect=[list(np.ones((32, 2))), KeyboardInterrupt])
    )
    assert cli("infer", "files/reid/iter_4.pth", "data/people", "--out-dir", "out") == 130
    assert [len(each) for each in np.load("out/embeddings.npz").values()] == [32, 32]


def test_scores_that_were_moved_aside_keep_their_checkpoint():
    train = ["train", *TRAIN.split(), "default_hooks.checkpoint.max_keep_ckpts=1"]
    work, weights = ["--work-dir", "out"], []

    def named(folder):
        return Path(read_json(f"out/{folder}/metrics.json")["checkpoint"]).read_bytes()

    assert cli(*train, *work, "--seed", 0) == 0
    weights.append(named("."))
    assert cli(*train, "train_cfg.max_epochs=2", *work, "--resume") == 0
    weights.append(named("."))
    assert cli("test", "out/epoch_2.pth", *work) == 0
    assert cli(*train, "train_cfg.max_epochs=2", *work, "--seed", 1) == 0
    assert [named(f"earlier_{number}") for number in (1, 2, 3)] == [*weights, weights[1]]
    assert named(".") not in weights


@pytest.mark.skipif(os.name == "nt", reason="needs flock")
def test_without_flock_a_live_run_holds_its_folder_and_a_dead_hosts_does_not(monkeypatch):
    monkeypatch.setattr("fcntl.flock", Mock(side_effect=OSError(errno.ENOSYS, "no flock")))
    monkeypatch.setattr("acshift_mm.locks._LEASE_SECONDS", 1.5)
    with WorkDir(Path("out")):
        (marker,) = Path("out").glob("*.lease")
        left = marker.read_text().replace(socket.gethostname(), "another-host")
        with pytest.raises(InputError, match="Another run"), WorkDir(Path("out")):
            pass
    marker.write_text(left)
    with WorkDir(Path("out")):
        assert "another-host" in left and "another-host" not in marker.read_text()
