import gc
import math
import pickle
import shutil

import pytest
from torch.utils.data import DataLoader

from acshift_mm.compat.seeded_batches import seed_each_batch
from tests.helpers import assert_same_weights, cli, interrupted, opened, read_json, scores

BY_STEPS = """
train_cfg = dict(_delete_=True, by_epoch=False, max_iters=7, val_interval=2)
param_scheduler = dict(_delete_=True, type="PolyLR", by_epoch=False)
"""
EVERY_2_STEPS = "default_hooks = dict(checkpoint=dict(by_epoch=False, interval=2))\n"
ONE_CYCLE = "param_scheduler = [dict(type='OneCycleLR', eta_max=0.1, by_epoch=False)]"
RECIPES = {
    "workers": "train_dataloader.update(num_workers=2, persistent_workers=True)",
    "one cycle": ONE_CYCLE,
    "averaged": "custom_hooks = [dict(type='EMAHook', momentum=0.3)]",
    "within an epoch": EVERY_2_STEPS,
    "by steps": BY_STEPS + EVERY_2_STEPS,
}
COSINE = "param_scheduler = [dict(type='CosineAnnealingLR', end={0}, convert_to_iter_based=True)]\n"
COSINE += "train_cfg.update(max_epochs={0})\n"


def last(folder):
    return read_json(folder / "metrics.json")["checkpoint"]


def rate(path):
    return opened(path)["optimizer"]["param_groups"][0]["lr"]


def test_a_resumed_detector_is_bit_identical(tiny_config, shapes, tmp_path):
    """With the options that once made --resume refuse, and without repeating the seed."""
    flags = ["train", tiny_config, "--data-root", shapes, "--backbone", "shift4c_r50"]
    flags += ["--cfg-options", "model.backbone.multi_shift=False", "--work-dir"]
    with interrupted(lambda runner: runner.iter == 6):
        assert cli(*flags, tmp_path / "parts") == 130
    assert cli(*flags, tmp_path / "parts", "--resume") == 0
    seed = read_json(tmp_path / "parts/metrics.json")["seed"]
    assert cli(*flags, tmp_path / "whole", "--seed", seed) == 0
    assert_same_weights(last(tmp_path / "parts"), last(tmp_path / "whole"))
    assert scores(tmp_path / "parts") == scores(tmp_path / "whole")


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_resumed_classifier_is_bit_identical(classify, recipe, tmp_path, monkeypatch):
    monkeypatch.setattr("mmengine.runner.loops.time.sleep", lambda seconds: None)
    # PyTorch waits this long for each worker of a loader that the garbage collector ends.
    monkeypatch.setattr("torch.utils.data._utils.MP_STATUS_CHECK_INTERVAL", 0.2)
    whole, parts, more = tmp_path / "whole", tmp_path / "parts", RECIPES[recipe]
    assert classify(whole, "--seed", 0, more=more) == 0
    with interrupted(lambda runner: runner.iter == 5):
        assert classify(parts, "--seed", 0, more=more) == 130
    for _ in range(2):  # The second time, it is finished and only scored.
        assert classify(parts, "--resume", more=more) == 0
        assert_same_weights(last(parts), last(whole))
        assert scores(parts) == scores(whole)
    gc.collect()


def test_a_kill_during_validation_changes_nothing_that_follows_scores(
    classify, scripted_scores, tmp_path
):
    scripted_scores(50, 80, 60, 60, 60, 99)
    more = """
train_cfg.update(max_epochs=6, val_interval=1)
plateau = dict(type="ReduceOnPlateauLR", monitor="accuracy/top1", rule="greater", patience=0)
param_scheduler = [plateau]
default_hooks = dict(checkpoint=dict(save_best="accuracy/top1"))
custom_hooks = [dict(type="EarlyStoppingHook", monitor="accuracy/top1", patience=3)]
"""
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    assert classify(whole, "--seed", 0, more=more) == 0
    for epoch in (2, 4):
        with interrupted(lambda runner, epoch=epoch: runner.epoch == epoch, "before_val"):
            assert classify(parts, "--seed", 0, "--resume", more=more) == 130
    assert classify(parts, "--resume", more=more) == 0
    assert last(parts).endswith("epoch_5.pth") and rate(last(parts)) == rate(last(whole)) < 1e-3
    assert_same_weights(last(parts), last(whole))
    assert [path.name for path in parts.glob("best*")] == ["best_accuracy_top1_epoch_2.pth"]


@pytest.fixture(scope="module")
def halfway(classify, tmp_path_factory):
    folder = tmp_path_factory.mktemp("halfway")
    with interrupted(lambda runner: runner.epoch == 1):
        assert classify(folder, "--seed", 0, more=COSINE.format(3)) == 130
    return folder


@pytest.fixture
def resume(classify, halfway, tmp_path):
    shutil.copytree(halfway, tmp_path, dirs_exist_ok=True)
    return lambda *flags, more="": classify(
        tmp_path, "--resume", *flags, more=COSINE.format(3) + more
    )


def cosine(peak, done):
    """The config scales its rate by the batch size, from 128 to 12."""
    return pytest.approx(peak * 12 / 128 * (1 + math.cos(math.pi * done)) / 2)


def test_a_typed_learning_rate_is_applied_and_recorded(resume, tmp_path, capsys):
    options = ["optim_wrapper.optimizer.lr=0.02", "optim_wrapper.optimizer.weight_decay=0.5"]
    assert resume("--cfg-options", *options) == 0
    assert "optim_wrapper.optimizer.lr = 0.02 (it was 0.1)" in capsys.readouterr().out
    checkpoint = opened(tmp_path / "epoch_2.pth")
    assert rate(tmp_path / "epoch_2.pth") == cosine(0.02, 2 / 3)
    assert checkpoint["optimizer"]["param_groups"][0]["weight_decay"] == 0.5
    assert checkpoint["meta"]["acshift_mm"]["config"]["optim_wrapper"]["optimizer"]["lr"] == 0.02


def test_a_longer_schedule_in_the_config_is_followed(resume, tmp_path):
    assert resume(more=COSINE.format(5)) == 0
    assert rate(tmp_path / "epoch_4.pth") == cosine(0.1, 4 / 5)


def test_another_batch_size_keeps_the_schedule_in_epochs(resume, tmp_path):
    assert resume("--cfg-options", "train_dataloader.batch_size=6") == 0
    assert rate(tmp_path / "epoch_2.pth") == cosine(0.05, 2 / 3)
    assert read_json(tmp_path / "metrics.json")["steps"] == 3 + 6 + 6


@pytest.mark.parametrize(
    "flags, more, name",
    [
        ([], "optim_wrapper = dict(optimizer=dict(lr=0.5))", "optim_wrapper.optimizer.lr=0.1"),
        ([], "param_scheduler[0].update(eta_min=1e-3)", "param_scheduler.0.eta_min"),
        (["--cfg-options", "optim_wrapper.optimizer.type=RMSprop"], "", "optimizer.type"),
        (["--cfg-options", "optim_wrapper.paramwise_cfg.norm_decay_mult=0"], "", "paramwise_cfg"),
        (["--seed", 1], "", "seed 0"),
    ],
)
def test_other_changes_are_refused_by_name(resume, flags, more, name, tmp_path, capsys):
    assert resume(*flags, more=more) == 1
    assert name in capsys.readouterr().err
    assert [path.name for path in tmp_path.glob("*.pth")] == ["epoch_1.pth"]


def test_a_seeded_data_set_reaches_spawned_workers():
    seed_each_batch(loader := DataLoader([5, 6, 7], batch_size=2), lambda: ("key", 1))
    dataset, batch = pickle.loads(pickle.dumps((loader.dataset, next(iter(loader.batch_sampler)))))
    assert dataset.__getitems__(batch) == [7] and batch.keys == ("key", 1)
