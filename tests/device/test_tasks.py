"""Every task trains, resumes, scores and infers, with and without --amp and --compile."""

import math
from importlib import import_module

import numpy as np
import pytest
import torch

from acshift_mm.compat import mmcv_ops
from acshift_mm.compress.distill import descent
from tests.engine.test_ranks import torchrun
from tests.helpers import TINY_FINETUNE, cli, interrupted, needs_compile, read_json, scores

PLAIN, AMP = pytest.param([], id="plain"), pytest.param(["--amp"], id="amp")
COMPILE = pytest.param(["--compile"], id="compile", marks=needs_compile)
# Compiling takes most of the time, so a task does it once.
SPEEDS = [PLAIN, AMP, pytest.param(["--amp", "--compile"], id="both", marks=needs_compile)]


@pytest.fixture
def shallow(monkeypatch):
    """One block has every kind of layer, and each further one takes as long to compile."""
    monkeypatch.setattr("acshift_mm.backbones.skeleton.DEPTHS", {50: (1,) * 4, 32: (1,) * 3})
    torch._dynamo.reset()


def one_stage(stride=1):
    settings = dict(num_stages=1, out_indices=[0], strides=[stride], dilations=[1])
    return [f"model.backbone.{key}={value}" for key, value in settings.items()]


def assert_opens_on_a_cpu(path):
    places = set()
    torch.load(path, lambda storage, place: places.add(place) or storage, weights_only=True)
    assert places == {"cpu"}


def train_resume_score(run, more, tmp_path, device, speed):
    """`run` is a config, its data and options. `more` doubles its length. Gives the checkpoint."""
    work, flags = tmp_path / "train", ["--device", device, *speed]
    assert cli("train", *run, "--work-dir", work, "--seed", 0, *flags) == 0
    first = read_json(work / "metrics.json")
    assert cli("train", *run, more, "--work-dir", work, "--resume", *flags) == 0
    second = read_json(work / "metrics.json")
    assert second["steps"] == 2 * first["steps"] and second["amp"] == ("--amp" in speed)
    assert (second["device"] == "cpu") == (device == "cpu")
    assert_opens_on_a_cpu(checkpoint := second["checkpoint"])
    assert cli("test", run[0], checkpoint, *run[1:], "--work-dir", tmp_path / "test", *flags) == 0
    assert scores(tmp_path / "test").keys() == second["metrics"].keys()
    assert all(map(math.isfinite, scores(tmp_path / "test").values()))
    return checkpoint


def infer_here_and_on_a_cpu(checkpoint, image, tmp_path, device, *flags):
    folders = [tmp_path / "here", tmp_path / "cpu"]
    for folder, place in zip(folders, (device, "cpu"), strict=True):
        assert cli("infer", checkpoint, image, "--out-dir", folder, "--device", place, *flags) == 0
    return folders


@pytest.mark.parametrize("speed", [PLAIN, AMP])
def test_the_fine_tuning_config(shallow, shapes, tmp_path, device, speed):
    if device == "cpu" and speed and not mmcv_ops.in_use():
        pytest.skip("compiled mmcv has no bfloat16")
    (config := tmp_path / "finetune.py").write_text(TINY_FINETUNE)
    run = [config, "--data-root", shapes, "--size", 64, "--cfg-options", "train_cfg.max_epochs=1"]
    run += [] if speed else ["optim_wrapper.type=OptimWrapper"]
    train_resume_score(run, "train_cfg.max_epochs=2", tmp_path, device, speed)


@pytest.mark.parametrize("speed", SPEEDS)
def test_detection(shallow, tiny_config, shapes, tmp_path, device, speed):
    if device == "cpu" and "--amp" in speed and not mmcv_ops.in_use():
        pytest.skip("compiled mmcv has no bfloat16")
    run = [tiny_config, "--data-root", shapes, "--cfg-options", "train_cfg.max_epochs=1"]
    run += [*one_stage(), "model.neck.in_channels=[16]", "model.neck.num_outs=5"]
    checkpoint = train_resume_score(run, "train_cfg.max_epochs=2", tmp_path, device, speed)
    image = min(shapes.rglob("*.png"))
    folders = infer_here_and_on_a_cpu(checkpoint, image, tmp_path, device, "--score-thr", 0)
    found = (read_json(folder / "predictions.json")[0]["objects"] for folder in folders)
    here, on_a_cpu = (max(each["score"] for each in objects) for objects in found)
    assert here == pytest.approx(on_a_cpu, abs=0.05)


@pytest.mark.parametrize("speed", SPEEDS)
def test_classification(shallow, tiny_classifier, patterns, tmp_path, device, speed):
    shift = 'dict(_delete_=True, type="ShiftResNet", depth=50, base_channels=4)'
    text = f'{tiny_classifier.read_text()}model["backbone"] = {shift}\n'
    (config := tmp_path / "shift.py").write_text(text)
    run = [config, "--data-root", patterns, "--cfg-options", "train_cfg.max_epochs=1"]
    run += one_stage(stride=2)
    checkpoint = train_resume_score(run, "train_cfg.max_epochs=2", tmp_path, device, speed)
    folders = infer_here_and_on_a_cpu(checkpoint, patterns / "val/rings/000.png", tmp_path, device)
    found = (read_json(folder / "predictions.json")[0]["classes"] for folder in folders)
    here, on_a_cpu = ({each["class"]: each["score"] for each in classes} for classes in found)
    assert here == pytest.approx(on_a_cpu, abs=0.02)


@pytest.mark.parametrize("speed", SPEEDS)
def test_reid(shallow, tiny_reid, people, tmp_path, device, speed):
    run = [tiny_reid, "--data-root", people, "--cfg-options", "schedule.steps=3", *one_stage()]
    checkpoint = train_resume_score(run, "schedule.steps=6", tmp_path, device, speed)
    folders = infer_here_and_on_a_cpu(checkpoint, people / "query", tmp_path, device)
    here, on_a_cpu = (np.load(folder / "embeddings.npz")["embeddings"] for folder in folders)
    assert np.linalg.norm(here - on_a_cpu) < 0.02 * np.linalg.norm(on_a_cpu)


def test_graphs(tmp_path, device):
    pytest.importorskip("torch_geometric")
    flags = ["--demo", "--device", device, "--cfg-options", "schedule.epochs=40"]
    train = ["train", "acnet_cora.py", "--work-dir", tmp_path, *flags]
    assert cli(*train, "schedule.seeds=1") == 0
    accuracy = scores(tmp_path)["graph/accuracy"]
    assert cli(*train, "--resume") == 0
    assert read_json(tmp_path / "metrics.json")["accuracies"][0] == pytest.approx(
        accuracy, abs=0.01
    )
    assert_opens_on_a_cpu(checkpoint := tmp_path / "seed_0.pth")
    assert cli("test", "acnet_cora.py", checkpoint, "--work-dir", tmp_path / "test", *flags) == 0
    assert 0.5 < scores(tmp_path / "test")["graph/accuracy"] == pytest.approx(accuracy, abs=0.01)


@pytest.mark.parametrize("speed", [PLAIN, AMP])
def test_distillation(teacher_file, shapes, tmp_path, device, speed, monkeypatch):
    monkeypatch.setattr(descent, "_ROUND", 2)
    monkeypatch.setattr("acshift_mm.compress.distill._NORM_CROPS", 64)
    run = ["distill", "--backbone", "shift4c_r50", "--teacher", teacher_file, "--data-root", shapes]
    run += ["--size", 64, "--batch-size", 8, "--steps", 4, "--work-dir", tmp_path]
    with interrupted(lambda runner: runner.iter == 3):
        assert cli(*run, "--device", device, *speed) == 130
    assert cli(*run, "--device", device, *speed, "--resume") == 0
    assert_opens_on_a_cpu(tmp_path / "backbone.pth")
    record = torch.load(tmp_path / "backbone.pth", weights_only=True)["meta"]["acshift_mm"]
    progress = record["distillation"]["progress"]
    assert [each["step"] for each in progress] == [0, 2, 4] and progress[-1]["errors"][0] < 1


def shrinking(trained, shapes, work, device):
    """With a setting that export refuses, which saves the minute that it takes."""
    options = ["train_cfg.max_epochs=1", "model.test_cfg.rcnn.nms.offset=0"]
    flags = ["--data-root", shapes, "--work-dir", work, "--budget", 0.6, "--device", device]
    return [trained / "epoch_12.pth", *flags, "--max-loss", 1, "--cfg-options", *options]


def test_shrink_in_mixed_precision(trained, shapes, tmp_path, device):
    if device == "cpu" and not mmcv_ops.in_use():
        pytest.skip("Compiled mmcv lacks bfloat16.")
    assert cli("shrink", *shrinking(trained, shapes, tmp_path, device), "--amp") == 0
    assert_opens_on_a_cpu(tmp_path / "epoch_1.pth")
    figures = read_json(tmp_path / "metrics.json")["shrink"]
    assert figures["after"]["multiply_adds"] < figures["before"]["multiply_adds"]
    assert figures["after"]["pytorch_ms"] > 0 and "onnxruntime_ms" not in figures["after"]


def test_visualize(classifier, patterns, tmp_path, device):
    image = patterns / "val/rings/000.png"
    assert cli("visualize", classifier, image, "--out-dir", tmp_path, "--device", device) == 0
    assert (tmp_path / "gamma.png").stat().st_size > 10_000


@pytest.mark.skipif(torch.__version__ < "2.7", reason="needs PyTorch 2.7")
def test_export(shallow, tiny_classifier, patterns, tmp_path, device, capsys):
    pytest.importorskip("onnxscript")
    assert (
        cli(
            "train",
            tiny_classifier,
            "--data-root",
            patterns,
            "--work-dir",
            tmp_path,
            "--device",
            device,
        )
        == 0
    )
    assert (
        cli("export", tmp_path / "epoch_2.pth", "--out", tmp_path / "a.onnx", "--device", device)
        == 0
    )
    assert "ONNX Runtime is within" in capsys.readouterr().out


@pytest.mark.parametrize("speed", [AMP, COMPILE])
def test_benchmark(tmp_path, device, speed, monkeypatch):
    monkeypatch.setattr("acshift_mm.backbones.skeleton.DEPTHS", {50: (1,)})
    layouts = {"NCHW": torch.contiguous_format}  # Each is compiled anew.
    monkeypatch.setattr(import_module("acshift_mm.study.benchmark.measure"), "_LAYOUTS", layouts)
    flags = ["--backbones", "acnet_r50", "shift4c_r50", "--sizes", 64, "--batch", 2, "--rounds", 2]
    assert cli("benchmark", *flags, "--out-dir", tmp_path, "--device", device, *speed) == 0
    rows = [row for case in read_json(tmp_path / "benchmark.json")["cases"] for row in case["rows"]]
    assert len(rows) == 4 and all(row["time"]["median"] > 0 < row["memory_mb"] for row in rows)


def test_a_rank_per_gpu(tiny_classifier, patterns, tmp_path, device):
    ranks, kind = min(torch.cuda.device_count(), 2) or 1, device.partition(":")[0]
    flags = ["--data-root", patterns, "--work-dir", tmp_path, "--amp", "--device", kind]
    torchrun(tiny_classifier, *flags, ranks=ranks)
    assert read_json(tmp_path / "metrics.json")["steps"] == 2 * math.ceil(3 / ranks)
