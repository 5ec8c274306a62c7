import re
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from acshift_mm.compat import mmcv_ops
from acshift_mm.config.loading import load_config
from acshift_mm.tasks.detection.choices import fit_to_data
from tests.helpers import ROOT, cli, pycocotools_ap, read_json, scores
from tests.tasks.detection.test_finetune import survey


@pytest.fixture
def train(tiny_config, shapes, tmp_path):
    def train(*flags):
        return cli("train", tiny_config, "--data-root", shapes, "--work-dir", tmp_path, *flags)

    return train


@pytest.mark.parametrize("kind", ["bbox", "segm"])
def test_ap_equals_pycocotools(trained, shapes, kind):
    truth = shapes / "annotations/instances_val.json"
    expected = pycocotools_ap(truth, trained / f"detections.{kind}.json", kind)
    assert expected[1] > 0
    assert scores(trained)[f"coco/{kind}_mAP"] == pytest.approx(expected[0], abs=5e-4)
    assert scores(trained)[f"coco/{kind}_mAP_50"] == pytest.approx(expected[1], abs=5e-4)


def test_what_a_run_leaves(trained):
    record = torch.load(trained / "epoch_12.pth", weights_only=True)["meta"]["acshift_mm"]
    assert record["format_version"] == 1 and record["backbone"]["type"] == "ACNetResNet"
    assert record["classes"] == ["circle", "square", "triangle"]
    metrics = read_json(trained / "metrics.json")
    assert (metrics["seed"], metrics["steps"], metrics["data"]["val"]["size"]) == (0, 48, 4)
    assert metrics["branch_shares"]["global"] > 0
    assert len(list((trained / "shown").glob("*.jpg"))) == 4


def test_test_repeats_the_score(trained, tiny_config, shapes, tmp_path, capsys):
    flags = ["--data-root", shapes, "--work-dir", tmp_path]
    assert cli("test", tiny_config, trained / "epoch_12.pth", *flags) == 0
    assert scores(tmp_path) == scores(trained)
    assert f"box   {scores(trained)['coco/bbox_mAP']:.3f}" in capsys.readouterr().out


KILLED_IN_THE_SECOND_SAVE = """
import os, signal, sys, torch
from acshift_mm.cli.main import main

def save(content, file, real=torch.save):
    real(content, file)
    if content["meta"]["epoch"] == 2:
        os.fsync = lambda fd: (os.ftruncate(fd, 1000), os.kill(os.getpid(), signal.SIGKILL))

torch.save = save
main(sys.argv[1:])
"""


def test_resume_after_a_kill_during_a_save(train, tiny_config, shapes, tmp_path, capsys):
    flags = ["train", tiny_config, "--data-root", shapes, "--work-dir", tmp_path]
    killed = subprocess.run([sys.executable, "-c", KILLED_IN_THE_SECOND_SAVE, *flags])
    assert killed.returncode == -signal.SIGKILL
    assert [path.name for path in tmp_path.glob("*.pth")] == ["epoch_1.pth"]
    (tmp_path / "last_checkpoint").write_text("")
    assert train("--resume") == 0
    assert "Resuming from" in capsys.readouterr().out
    optimizer = torch.load(tmp_path / "epoch_2.pth", weights_only=True)["optimizer"]
    assert optimizer["state"][0]["step"] == 8
    assert optimizer["param_groups"][0]["lr"] == pytest.approx(3e-3 * 0.9)
    assert not list(tmp_path.glob(".*partial"))


def test_resuming_a_finished_run_scores_it(train, trained, tmp_path):
    shutil.copy(trained / "epoch_12.pth", tmp_path)
    assert train("--resume", "--cfg-options", "train_cfg.max_epochs=12") == 0
    assert scores(tmp_path) == scores(trained)


def test_nan_stops_the_run_and_keeps_the_checkpoint(train, tmp_path, capsys):
    assert train("--cfg-options", "param_scheduler.0.gamma=1e32") == 1
    error = capsys.readouterr().err
    assert "NaN" in error and "learning rate" in error and "epoch_1.pth" in error
    state = torch.load(tmp_path / "epoch_1.pth", weights_only=True)["state_dict"]
    assert all(tensor.isfinite().all() for tensor in state.values())


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU has float16")
def test_amp_on_a_cpu_is_refused_with_compiled_ops(train, monkeypatch, capsys):
    monkeypatch.setattr(mmcv_ops, "in_use", lambda: False)
    assert train("--amp") == 1
    assert "which compiled mmcv lacks" in capsys.readouterr().err


@pytest.mark.skipif(
    not (mmcv_ops.in_use() or torch.cuda.is_available()), reason="compiled mmcv has no bfloat16"
)
def test_amp_and_a_rate_that_follows_the_batch(train, tmp_path):
    options = ["train_dataloader.batch_size=4", "train_cfg.max_epochs=1"]
    assert train("--amp", "--cfg-options", *options, "param_scheduler.0.gamma=1") == 0
    optimizer = torch.load(tmp_path / "epoch_1.pth", weights_only=True)["optimizer"]
    assert optimizer["param_groups"][0]["lr"] == pytest.approx(6e-3)


def test_demo_needs_no_data(tiny_config, tmp_path):
    options = ["train_cfg.max_epochs=1", "train_dataloader.dataset.indices=4"]
    flags = ["--demo", "--work-dir", tmp_path, "--cfg-options", *options]
    assert cli("train", tiny_config, *flags) == 0
    assert "coco/segm_mAP_50" in scores(tmp_path)
    assert len(list((tmp_path / "predictions").glob("*.jpg"))) == 24


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["mask_rcnn_acnet_r50_fpn.py"], "--data-root DIR"),
        (["mask_rcnn_acnet_r50.py"], "Try mask_rcnn_acnet_r50_fpn.py"),
        (["mask_rcnn_acnet_r50_fpn", "--backbone-weights", "x.pth"], "no checkpoint file at x.pth"),
        (
            ["mask_rcnn_shift4c_r101_fpn", "--cfg-options", "model.backbone.norm_eval=True"],
            "no starting weights",
        ),
    ],
)
def test_mistakes_get_a_short_error(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert cli("train", *arguments) == 1
    error = capsys.readouterr().err
    assert message in error and "Traceback" not in error


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/mask_rcnn*.py")), ids=lambda p: p.stem)
def test_shipped_detectors_give_a_loss(path):
    from mmdet.registry import MODELS
    from mmdet.testing import demo_mm_inputs
    from mmengine.registry import init_default_scope

    init_default_scope("mmdet")
    cfg = load_config(path)
    fit_to_data(cfg, survey())
    cfg.model.train_cfg.rcnn.sampler.num = 8
    model = MODELS.build(cfg.model)
    batch = model.data_preprocessor(demo_mm_inputs(1, [[3, 64, 64]], with_mask=True), True)
    assert model(**batch, mode="loss")["loss_mask"].isfinite()


def test_each_class_has_pycocotools_ap(trained, shapes):
    truth = COCO(shapes / "annotations/instances_val.json")
    for kind, aps in read_json(trained / "metrics.json")["class_aps"].items():
        assert len(aps) == 3
        for number, category in truth.cats.items():
            alone = COCOeval(truth, truth.loadRes(str(trained / f"detections.{kind}.json")), kind)
            alone.params.catIds = [number]
            alone.evaluate()
            alone.accumulate()
            alone.summarize()
            assert aps[category["name"]] == pytest.approx(alone.stats[0], abs=6e-4)


def test_the_console_is_short_and_the_log_is_whole(tiny_config, shapes, tmp_path, capsys):
    assert cli("train", tiny_config, "--data-root", shapes, "--work-dir", tmp_path) == 0
    said, (log,) = capsys.readouterr().out, (path.read_text() for path in tmp_path.glob("*/*.log"))
    loss = re.search(r"\[2\]\[4/4\].* loss: (\S+)", log)[1]
    assert f"\nepoch 2, step 4/4  loss {loss}  lr 2.7e-03  " in said and "\ntriangle  " in said
    for noise in ("mmengine", "Average Recall", "data_time"):
        assert noise not in said and noise in log
    first_of_each_epoch = re.findall(r"\[2/4\].* loss_mask: (\S+)", log)
    assert re.findall(r"loss_mask: (\S+)", said) == first_of_each_epoch
    assert len(first_of_each_epoch) == 2
    assert "creating index" not in said
