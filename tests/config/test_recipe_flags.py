"""--epochs, --size and --batch-size, and config values of the wrong kind."""

import shutil
import warnings

import numpy as np
import pytest
import torch
from mmengine.dataset import Compose
from mmengine.registry import PARAM_SCHEDULERS, init_default_scope

from acshift_mm.config.job import Job
from acshift_mm.config.loading import load_config
from acshift_mm.config.plan import make_plan
from acshift_mm.config.schedule import cut_warm_up
from acshift_mm.config.values import check_values
from acshift_mm.errors import InputError
from tests.helpers import cli, interrupted, opened, read_json, scores

STEPS = 1000


def planned(config, **flags):
    init_default_scope((cfg := load_config(config)).default_scope)
    return make_plan(Job(config, **flags), cfg, None, None).cfg


def rates(cfg, steps=STEPS):
    """Return the learning rate's factor at each step, from mmengine's own schedulers."""
    optimizer, schedulers = torch.optim.SGD([torch.zeros(1)], 1), []
    listed = cfg.param_scheduler if isinstance(cfg.param_scheduler, list) else [cfg.param_scheduler]
    for settings in listed:
        end = cfg.train_cfg.max_epochs * (1 if settings.get("by_epoch", True) else steps)
        defaults = dict(optimizer=optimizer, epoch_length=steps, end=end)
        schedulers.append(PARAM_SCHEDULERS.build(dict(settings), default_args=defaults))
    found = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for step in range(1, cfg.train_cfg.max_epochs * steps + 1):
            found.append(optimizer.param_groups[0]["lr"])
            for scheduler in schedulers:
                if not scheduler.by_epoch or step % steps == 0:
                    scheduler.step()
    return np.array(found)


def test_steps_of_the_rate_keep_their_places():
    found = rates(planned("mask_rcnn_acnet_r50_fpn.py", epochs=24))
    assert found[0] == pytest.approx(1e-3) and found[500] == pytest.approx(1)
    assert found[STEPS::STEPS] == pytest.approx([1] * 15 + [0.1] * 6 + [0.01] * 2)


@pytest.mark.parametrize("epochs", [1, 2, 9])
@pytest.mark.parametrize(
    "config",
    [
        "mask_rcnn_acnet_r50_fpn_quick.py",
        "yolox_tiny_8xb8-300e_coco.py",
        "swin-tiny_16xb64_in1k.py",
    ],
)
def test_a_cosine_ends_with_the_run(config, epochs):
    cfg = planned(config, epochs=epochs)
    cut_warm_up(cfg, 200, epochs * 200 / 3, epochs * 20)
    found = rates(cfg, 200)
    assert len(found) == epochs * 200 and cfg.train_cfg.val_interval <= epochs
    assert found[0] < 0.1 and found.max() > 0.9 and found[-1] < 0.01


def shape_after(dataset, shape):
    steps = [s for s in dataset.pipeline if not s.type.startswith(("Load", "Pack"))]
    return Compose(steps)(dict(img=np.zeros((*shape, 3), np.uint8)))["img"].shape[:2]


@pytest.mark.parametrize(
    "config, expected",
    [
        ("mask_rcnn_acnet_r50_fpn.py", [(500, 500), (250, 500)]),
        ("rtmdet_tiny_8xb32-300e_coco.py", [(512, 512)] * 2),
        ("acnet_r50_in1k.py", [(500, 500)] * 2),
    ],
)
def test_size_is_the_longer_side(config, expected):
    cfg = planned(config, size=500)
    for dataset in (cfg.val_dataloader.dataset, cfg.test_dataloader.dataset):
        assert [shape_after(dataset, shape) for shape in ((90, 90), (900, 1800))] == expected


def test_training_sizes_keep_their_spread():
    flags = dict(size=512, cfg_options={"train_dataloader.dataset.pipeline.3.prob": 0.1})
    dataset = planned("mask_rcnn_acnet_r50_fpn_quick.py", **flags).train_dataloader.dataset
    assert {shape_after(dataset, (50, 100))[1] for _ in range(30)} == {448, 512, 576}


def test_typed_options_win():
    options = {"train_cfg.max_epochs": 5, "train_dataloader.batch_size": 3}
    cfg = planned("mask_rcnn_acnet_r50_fpn.py", epochs=2, batch_size=8, cfg_options=options)
    assert (cfg.train_cfg.max_epochs, cfg.train_dataloader.batch_size) == (5, 3)
    cfg = planned("mask_rcnn_acnet_r50_fpn.py", epochs=3, cfg_options={"param_scheduler.1.end": 9})
    assert (cfg.param_scheduler[1].end, cfg.param_scheduler[1].milestones) == (9, [2, 3])


def test_a_users_own_variables_and_classes_are_not_judged():
    cfg = load_config("mask_rcnn_acnet_r50_fpn.py")
    cfg.update(teacher_model="big.pth", custom_imports=dict(imports=["my_steps"]))
    cfg.train_dataloader.dataset.pipeline.append(dict(type="MyZoom", scale="auto"))
    check_values(cfg)
    cfg.train_dataloader.batch_size = 2.5
    with pytest.raises(InputError, match="batch_size is 2.5"):
        check_values(cfg)


WARM_UP = """
auto_scale_lr = dict(_delete_=True)
param_scheduler = [dict(type="LinearLR", start_factor=0.01, by_epoch=False, end=500)]
"""


def test_the_rate_follows_and_a_resume_keeps_the_flags(tiny_classifier, patterns, tmp_path, capsys):
    (config := tmp_path / "config.py").write_text(tiny_classifier.read_text() + WARM_UP)
    command = ["train", config, "--data-root", patterns, "--work-dir", tmp_path / "w"]
    with interrupted(lambda runner: runner.epoch == 1):
        assert cli(*command, "--epochs", 3, "--batch-size", 18) == 130
    assert cli(*command, "--resume") == 0 and "Changed from" not in capsys.readouterr().out
    assert read_json(tmp_path / "w/metrics.json")["steps"] == 3 * 2
    (group, *_) = opened(tmp_path / "w/epoch_3.pth")["optimizer"]["param_groups"]
    assert group["lr"] == pytest.approx(0.1 * 18 / 128)


def test_a_detector_is_tested_at_another_size(trained, tmp_path):
    assert cli("test", trained / "epoch_12.pth", "--size", 64, "--work-dir", tmp_path) == 0
    pipeline = load_config(tmp_path / "epoch_12.py").test_dataloader.dataset.pipeline
    assert tuple(pipeline[1].scale) == (64, 64)
    assert scores(tmp_path) != scores(trained)


def test_reid_counts_epochs_in_images(people, tiny_reid, tmp_path):
    flags = ["--data-root", people, "--epochs", 1, "--size", 32, "--batch-size", 24]
    assert cli("train", tiny_reid, *flags, "--work-dir", tmp_path) == 0
    config = opened(tmp_path / f"iter_{16 * 6 // 24}.pth")["meta"]["acshift_mm"]["config"]
    assert (tuple(config["data"]["size"]), config["data"]["identities"]) == ((32, 16), 8)
    assert config["schedule"]["lr"] == pytest.approx(2e-3 * 24 / 12)


def test_class_folders_without_a_split(tiny_classifier, patterns, tmp_path):
    root = shutil.copytree(patterns / "train", tmp_path / "patterns")
    assert (
        cli("train", tiny_classifier, "--data-root", root, "--split", 0.4, "--work-dir", tmp_path)
        == 0
    )
    split, data = read_json(tmp_path / "split.json"), read_json(tmp_path / "metrics.json")["data"]
    assert sorted(split["train"] + split["val"]) == sorted(map(str, root.glob("*/*")))
    assert [len(split[side]) for side in data] == [part["size"] for part in data.values()]
    for flags in ([], ["--data-root", root]):
        assert cli("test", tmp_path / "epoch_2.pth", *flags, "--work-dir", tmp_path / "t") == 0
        assert read_json(tmp_path / "t/metrics.json")["data"]["test"]["size"] == len(split["val"])


@pytest.mark.parametrize(
    "option, message",
    [
        ("train_cfg.max_epochs=ten", "train_cfg.max_epochs is 'ten', and must be a"),
        ("train_dataloader.batch_size=2.5", "batch_size is 2.5, and must be a whole number"),
        ("train_dataloader.batch_size=0", "of 1 or more"),
        ("optim_wrapper.optimizer.lr=fast", "lr is 'fast', and must be a number"),
        ("optim_wrapper.optimizer.lr=-1", "of 0 or more"),
        ("optim_wrapper.optimizer=AdamW", "must be a dict of settings"),
        ("param_scheduler.milestones=8", "such as [8,11]"),
        ("auto_scale_lr.enable=no", "must be True or False"),
        ("data_preprocessor.mean=1,two,3", "must be numbers"),
        ("train_dataloader.dataset.pipeline.0.crop_size=1,2,3", "or a width and a height"),
        ("max_epochs=3", "would change nothing. Use --epochs"),
        (
            "optim_wrapper.optimizer.type=Adamm",
            "type is 'Adamm', and must be a registered optimiser",
        ),
        ("optim_wrapper.optimizer.speed=1", "unexpected keyword argument 'speed'"),
    ],
)
def test_a_wrong_value_gets_one_line(option, message, tiny_classifier, patterns, tmp_path, capsys):
    flags = ["--data-root", patterns, "--work-dir", tmp_path, "--cfg-options", option]
    assert cli("train", tiny_classifier, *flags) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not list(tmp_path.glob("*.p*"))


def test_a_wrong_value_in_a_file_or_in_reid(tiny_config, tiny_reid, people, tmp_path, capsys):
    (config := tmp_path / "config.py").write_text(
        f"{tiny_config.read_text()}resize['scale'] = 'big'"
    )
    assert cli("train", config, "--work-dir", tmp_path) == 1
    assert "pipeline.2.scale is 'big'" in capsys.readouterr().err
    flags = ["--data-root", people, "--work-dir", tmp_path, "--cfg-options", "schedule.steps=2.5"]
    assert cli("train", tiny_reid, *flags) == 1
    assert "schedule.steps is 2.5, and must be a whole number" in capsys.readouterr().err
