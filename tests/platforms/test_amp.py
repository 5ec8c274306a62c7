"""Mixed precision: a GPU's float16 and its real gradient scaler on the CPU, and several ranks."""

from contextlib import contextmanager
from functools import partial
from itertools import count

import pytest
import torch
from mmengine.optim.optimizer import amp_optimizer_wrapper
from mmengine.runner import amp as mmengine_amp
from mmengine.runner import loops

from acshift_mm.backbones.skeleton import ResNetSkeleton
from tests.engine.test_ranks import torchrun
from tests.helpers import TINY_CLASSIFIER, cli, opened, read_json, scores

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="tests/device has the real thing")


@pytest.fixture
def float16(gpu_path, monkeypatch):
    """Our code asks autocast for its dtype. mmengine's asks for CUDA, and is told of the CPU."""
    if not hasattr(torch.amp, "GradScaler"):
        pytest.skip("float16 and its scaler need PyTorch 2.3 on a CPU")
    monkeypatch.setattr(amp_optimizer_wrapper, "is_cuda_available", lambda: True)
    monkeypatch.setattr(amp_optimizer_wrapper, "GradScaler", partial(torch.amp.GradScaler, "cpu"))
    for module in (mmengine_amp, loops):
        monkeypatch.setattr(module, "autocast", partial(torch.autocast, "cpu"))
    torch.set_autocast_dtype("cpu", torch.float16)
    yield
    torch.set_autocast_dtype("cpu", torch.bfloat16)


@contextmanager
def overflowing(when):
    """Gives the backbone pixels beyond float16's range, in the steps for which `when` holds."""
    forward, steps = ResNetSkeleton.forward, count(1)

    def blown_up(self, x):
        return forward(self, x * 1e6 if self.training and when(next(steps)) else x)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ResNetSkeleton, "forward", blown_up)
        yield


@pytest.fixture(params=["classification", "detection", "reid"])
def task(request, tmp_path):
    """A config and its flags, for 6 to 8 steps."""
    names = dict(
        classification=("tiny_classifier", "patterns"),
        detection=("tiny_config", "shapes"),
        reid=("tiny_reid", "people"),
    )
    config, data = map(request.getfixturevalue, names[request.param])
    return [config, "--data-root", data, "--work-dir", tmp_path, "--seed", 0, "--amp"]


def test_one_overflow_is_skipped_and_leaves_no_trace(float16, task, tmp_path, capsys):
    with overflowing(lambda step: step == 3):
        assert cli("train", *task) == 0
    assert "overflowed float16 at step 3" in capsys.readouterr().out
    checkpoint = opened(read_json(tmp_path / "metrics.json")["checkpoint"])
    scaler = checkpoint.get("scaler") or checkpoint["optimizer"]["loss_scaler"]
    assert 1 < scaler["scale"] < 2**16
    variances = [v for k, v in checkpoint["state_dict"].items() if k.endswith("running_var")]
    assert torch.cat(variances).max() < 1e3
    assert "NaN" not in (tmp_path / "metrics.json").read_text()


@pytest.mark.parametrize("scale, last", [("dynamic", 17), (512.0, 21)])
def test_a_lasting_overflow_stops_the_run(
    float16, tiny_classifier, patterns, tmp_path, capsys, scale, last
):
    flags = ["--data-root", patterns, "--work-dir", tmp_path, "--amp", "--cfg-options"]
    with overflowing(lambda step: True):
        options = [f"optim_wrapper.loss_scale={scale}", "train_cfg.max_epochs=10"]
        assert cli("train", tiny_classifier, *flags, *options) == 1
    error = capsys.readouterr().err
    assert f"NaN or infinite at step {last}." in error and "without --amp" in error


def test_a_config_written_for_a_gpus_amp_trains_on_a_cpu(tiny_classifier, patterns, tmp_path):
    options = ["optim_wrapper.type=AmpOptimWrapper", "optim_wrapper.loss_scale=512.0"]
    flags = ["--data-root", patterns, "--work-dir", tmp_path, "--cfg-options", *options]
    assert cli("train", tiny_classifier, *flags) == 0
    assert read_json(tmp_path / "metrics.json")["amp"] is True


@pytest.fixture
def dtypes(monkeypatch):
    """Of the maps that our backbones give."""
    forward, seen = ResNetSkeleton.forward, set()

    def noting(self, x):
        seen.add((maps := forward(self, x))[-1].dtype)
        return maps

    monkeypatch.setattr(ResNetSkeleton, "forward", noting)
    return seen


@pytest.mark.parametrize("half", ["bfloat16", "float16"])
def test_a_detector_is_scored_in_half_precision(
    trained, tiny_config, shapes, tmp_path, dtypes, half, request
):
    if half == "float16":
        request.getfixturevalue(half)
    flags = ["--data-root", shapes, "--work-dir", tmp_path, "--amp"]
    assert cli("test", tiny_config, trained / "epoch_12.pth", *flags) == 0
    assert dtypes == {getattr(torch, half)}
    found = (read_json(folder / "detections.bbox.json") for folder in (tmp_path, trained))
    in_half, in_full = (sorted(box["score"] for box in boxes)[-3:] for boxes in found)
    assert in_half == pytest.approx(in_full, abs=0.03) and scores(tmp_path)["coco/bbox_mAP_50"] > 0


def test_an_overflow_is_not_scored(
    float16, classifier, tiny_classifier, patterns, tmp_path, capsys
):
    content = opened(classifier)
    content["state_dict"]["backbone.conv1.weight"] *= 1e6
    torch.save(content, tmp_path / "large.pth")
    test = ["test", tiny_classifier, tmp_path / "large.pth", "--data-root", patterns]
    assert cli(*test, "--work-dir", tmp_path / "full") == 0
    assert cli(*test, "--work-dir", tmp_path / "half", "--amp") == 1
    assert "Score without --amp" in capsys.readouterr().err


def test_two_ranks_share_the_recipes_batch_and_log_shares_under_amp(patterns, tmp_path):
    """DDP stops at the step after one that leaves a weight without its gradient."""
    more = """
model["backbone"].update(num_stages=2, out_indices=(1,))
model["head"].update(in_channels=8)
default_hooks = dict(logger=dict(interval=1))
recipe_batch = dict(per_gpu=12, total=12)
auto_scale_lr = dict(base_batch_size=12)
"""
    (config := tmp_path / "config.py").write_text(TINY_CLASSIFIER + more)
    torchrun(config, "--data-root", patterns, "--work-dir", tmp_path / "run", "--amp")
    metrics = read_json(tmp_path / "run/metrics.json")
    assert metrics["steps"] == 2 * 36 // 12 and metrics["branch_shares"]["global"] > 0
    assert opened(metrics["checkpoint"])["optimizer"]["param_groups"][0]["lr"] == pytest.approx(0.1)
