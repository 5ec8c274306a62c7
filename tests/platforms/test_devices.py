"""`--device`, and what is set for a GPU, on machines that are only pretended."""

import pytest
import torch
from mmengine.device import get_device
from mmengine.runner import log_processor

from acshift_mm.checkpoint.read import Checkpoint
from acshift_mm.cli.main import COMMANDS
from acshift_mm.compat import device_choice
from acshift_mm.config import batch
from acshift_mm.config.editor import ConfigEditor
from acshift_mm.config.loading import SHIPPED, load_config
from acshift_mm.engine import device
from acshift_mm.engine.runner import SafeRunner
from acshift_mm.tasks.classification import task as classification
from tests.helpers import cli, opened, read_json


@pytest.fixture(autouse=True)
def device_restored():
    before = get_device()
    yield
    device_choice.set_device(before)


@pytest.fixture
def mac(monkeypatch):
    monkeypatch.setattr(device_choice, "FOUND", "mps")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    device_choice.set_device("mps")


@pytest.fixture
def classify(tiny_classifier, patterns, tmp_path):
    flags = [tiny_classifier, "--data-root", patterns, "--work-dir", tmp_path]
    return lambda *more: cli("train", *flags, *more)


@pytest.mark.parametrize("command", [c.__name__.rpartition(".")[2] for c in COMMANDS])
def test_every_command_that_computes_takes_a_device(command, capsys):
    with pytest.raises(SystemExit):
        cli(command, "--help")
    assert ("--device" in capsys.readouterr().out) == (command not in ("config", "run", "doctor"))


def test_a_mac_trains_on_its_cpu(mac, classify, tmp_path):
    assert classify("--amp") == 0
    assert read_json(tmp_path / "metrics.json")["device"] == "cpu"


@pytest.mark.parametrize(
    "arguments",
    [
        ["train", "acnet_r32_cifar10.py", "--demo", "--amp"],
        ["train", "acnet_r32_cifar10.py", "--demo", "--launcher", "pytorch"],
        ["train", "acnet_cora.py", "--demo"],
        ["distill", "--backbone", "shift4c_r50", "--data-root", ".", "--amp"],
        ["benchmark"],
    ],
    ids=" ".join,
)
def test_what_mps_lacks_is_refused(mac, arguments, tmp_path, monkeypatch, capsys):
    if "acnet_cora.py" in arguments:
        pytest.importorskip("torch_geometric")
    monkeypatch.chdir(tmp_path)
    assert cli(*arguments, "--device", "mps") == 1
    assert "does not work on MPS. Use --device cpu" in capsys.readouterr().err


@pytest.mark.parametrize(
    "gpus, flags, message",
    [
        (0, ["cuda"], "finds none"),
        (2, ["CUDA:2"], "finds 2, numbered from 0"),
        (2, ["cuda:1", "--launcher", "pytorch"], "every rank on one GPU"),
    ],
)
def test_a_gpu_that_cannot_be_had_is_refused(classify, monkeypatch, capsys, gpus, flags, message):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    assert classify("--device", *flags) == 1
    assert message in capsys.readouterr().err


def test_the_numbered_gpu_becomes_the_current_one(monkeypatch):
    chosen = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    device.choose_device("cuda:1")
    assert (get_device(), chosen) == ("cuda", [1])


def test_the_peak_of_gpu_memory_outlives_the_logs_resets(classify, tmp_path, monkeypatch):
    peaks = [900 * 2**20, 100 * 2**20]  # Until the first reset, and after it.
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda device=None: peaks[0])
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", lambda: peaks.sort())
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "A GPU")
    monkeypatch.setattr(log_processor, "is_cuda_available", lambda: True)
    monkeypatch.setattr(device, "on_cuda", lambda: True)
    assert classify("--device", "cpu") == 0
    assert read_json(tmp_path / "metrics.json")["peak_memory_mb"] == 900 and peaks[0] < peaks[1]


def test_a_classifier_gets_mmpretrains_loaders_and_its_layout_before_ddp(
    classify, tmp_path, monkeypatch
):
    layouts, wrap = [], SafeRunner.__base__.wrap_model

    def noting(runner, settings, model):
        layouts.append(model.backbone.conv1.weight.is_contiguous(memory_format=torch.channels_last))
        return wrap(runner, settings, model)

    monkeypatch.setattr(SafeRunner.__base__, "wrap_model", noting)
    monkeypatch.setattr(classification, "on_cuda", lambda: True)
    assert classify("--cfg-options", "train_dataloader.num_workers=1") == 0
    config = opened(tmp_path / "epoch_2.pth")["meta"]["acshift_mm"]["config"]
    loaders = [config[f"{loop}_dataloader"] for loop in ("train", "val")]
    assert [(each["pin_memory"], each["persistent_workers"]) for each in loaders] == [
        (True, True),
        (True, False),
    ]
    assert layouts == [True]


def test_reid_lets_cudnn_search(tiny_reid, people, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    assert cli("train", tiny_reid, "--data-root", people, "--work-dir", tmp_path) == 0
    assert torch.backends.cudnn.benchmark


def batch_and_rate(name, ranks, monkeypatch, options=None, resumed=None):
    monkeypatch.setattr(batch, "get_world_size", lambda: ranks)
    batch.share_batch(ConfigEditor(cfg := load_config(name), options), resumed)
    total = ranks * cfg.train_dataloader.batch_size
    assert cfg.auto_scale_lr.enable
    return total, cfg.optim_wrapper.optimizer.lr * total / cfg.auto_scale_lr.base_batch_size


def test_eight_gpus_get_each_recipes_batch_and_rate(monkeypatch):
    for path in (SHIPPED / "classification").glob("*.py"):
        of_acnets_paper = path.stem.endswith(("r50_in1k", "resnet50_in1k", "resnet60_in1k"))
        expected = (256 if of_acnets_paper else 128, 0.1)
        expected = (256, 6e-3) if path.stem.endswith("_short") else expected
        assert batch_and_rate(str(path), 8, monkeypatch) == expected, path


def test_other_batches_stay(monkeypatch):
    name, key = "shift4c_r101_in1k.py", "train_dataloader.batch_size"
    assert batch_and_rate(name, 1, monkeypatch) == (32, 0.025)
    assert batch_and_rate(name, 8, monkeypatch, {key: 32})[0] == 256
    assert batch_and_rate(name, 8, monkeypatch, {key: 64})[0] == 512
    begun_without = Checkpoint("epoch_1.pth", {}, dict(acshift_mm=dict(config={})))
    assert batch_and_rate(name, 8, monkeypatch, resumed=begun_without)[0] == 256
