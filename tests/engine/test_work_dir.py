import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from acshift_mm.engine.work_dir import WorkDir
from acshift_mm.errors import InputError
from acshift_mm.output import Output
from tests.helpers import TINY_CLASSIFIER, cli, opened, read_json, scores

BEST = """
train_cfg.update(val_interval=1)
default_hooks = dict(checkpoint=dict(save_best="accuracy/top1", max_keep_ckpts=1))
"""
EARLY = """
train_cfg.update(max_epochs=9, val_interval=1)
default_hooks = dict(checkpoint=dict(interval=100))
custom_hooks = [dict(type="EarlyStoppingHook", monitor="accuracy/top1", patience=1)]
"""


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture(scope="module")
def finished(classify, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    assert classify(folder, "--seed", 0) == 0
    return folder


@pytest.fixture
def work(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "work")


def test_a_second_training_moves_the_first_aside_and_leaves_other_files(classify, work, capsys):
    first = contents(work)
    for name in ("notes.txt", "best_model.pth", "mine.py"):
        (work / name).write_text("mine")
    assert classify(work, "--seed", 1, "--cfg-options", "train_cfg.max_epochs=1") == 0
    assert f"Moved the earlier run to {work / 'earlier_1'}" in capsys.readouterr().out
    moved, metrics = contents(work / "earlier_1"), json.loads(first.pop(Path("metrics.json")))
    metrics["checkpoint"] = str(work / "earlier_1/epoch_2.pth")
    assert json.loads(moved.pop(Path("metrics.json"))) == metrics and moved == first
    assert {path.name for path in work.glob("*.pth")} == {"best_model.pth", "epoch_1.pth"}
    assert (work / "notes.txt").read_text() == (work / "mine.py").read_text() == "mine"
    assert WorkDir(work / "earlier_1").last_checkpoint() == work / "earlier_1/epoch_2.pth"


def test_runs_in_quick_succession_each_keep_their_log(classify, finished, tmp_path):
    for _ in range(4):
        assert classify(tmp_path, finished / "epoch_1.pth", command="test") == 0
    assert len(list(tmp_path.glob("*/*.log"))) == 4


def test_a_test_moves_only_the_scores_aside(classify, work, finished, capsys):
    assert classify(work, work / "epoch_1.pth", command="test") == 0
    assert "earlier_1" in capsys.readouterr().out
    assert read_json(work / "metrics.json")["checkpoint"] == str(work / "epoch_1.pth")
    before, after = contents(finished), contents(work)
    metrics = json.loads(before.pop(Path("metrics.json"))) | dict(
        checkpoint=str(work / "epoch_2.pth")
    )
    assert read_json(work / "earlier_1/metrics.json") == metrics
    assert before.pop(Path("report.html")) == after[Path("earlier_1/report.html")]
    assert before.items() <= after.items()


@pytest.mark.parametrize(
    "flags",
    [
        ["--data-root", "nowhere"],
        ["--backbone-weights", __file__],
        ["--resume", "--seed", 5],
        ["--cfg-options", "model.backbone.style=keras"],
    ],
)
def test_a_refused_run_moves_nothing(classify, work, finished, flags):
    assert classify(work, *flags) == 1
    assert contents(finished).items() <= contents(work).items()


def test_fine_tuning_in_place_records_where_its_start_went(classify, work, finished):
    assert classify(work, "--cfg-options", f"load_from={work / 'epoch_2.pth'}") == 0
    start = Path(read_json(work / "metrics.json")["starting_weights"])
    assert start.read_bytes() == (finished / "epoch_2.pth").read_bytes()


def test_resuming_an_earlier_epoch_keeps_the_later_ones(classify, work, finished):
    assert classify(work, "--resume", work / "epoch_1.pth") == 0
    assert (work / "earlier_1/epoch_2.pth").read_bytes() == (finished / "epoch_2.pth").read_bytes()
    assert (work / "epoch_1.pth").exists() and (work / "epoch_2.pth").exists()


def test_checkpoints_of_other_names_and_places_are_not_overwritten(classify, tmp_path):
    hook = dict(filename_tmpl="model_{}.pt", out_dir=str(tmp_path / "out"))
    more = f"default_hooks = dict(checkpoint={hook})"
    assert classify(tmp_path / "work", "--seed", 0, more=more) == 0
    first = set(contents(tmp_path / "out").values())
    assert classify(tmp_path / "work", "--seed", 1, more=more) == 0
    assert len(first) == 2 and first < set(contents(tmp_path / "out").values())


@pytest.mark.parametrize("through_base", [False, True])
def test_the_users_config_is_never_overwritten(patterns, tmp_path, through_base):
    (mine := tmp_path / "mine").mkdir()
    (config := mine / "cfg.py").write_text(text := TINY_CLASSIFIER + "starting_weights = None\n")
    if through_base:
        (config := tmp_path / "cfg.py").write_text("_base_ = 'mine/cfg.py'")
    flags = ["--data-root", patterns, "--work-dir", mine, "--cfg-options", "train_cfg.max_epochs=1"]
    assert cli("train", config, *flags) == 0
    assert (mine / "cfg.py").read_text() == text
    assert "max_epochs=1" in (mine / "cfg_saved.py").read_text()


def test_best_checkpoints_are_reported_and_a_copy_leaves_the_original(
    classify, scripted_scores, tmp_path, capsys
):
    scripted_scores(50, 40, 70)
    assert classify(original := tmp_path / "original", more=BEST) == 0
    best = dict(checkpoint=str(original / "best_accuracy_top1_epoch_1.pth"))
    best["metrics"] = {"accuracy/top1": 0.5, "epoch": 1}
    assert f"{best['checkpoint']}\naccuracy/top1  0.5000" in capsys.readouterr().out
    metrics = read_json(original / "metrics.json")
    assert metrics["best"] == {"accuracy/top1": best} and scores(original)["accuracy/top1"] == 0.4
    assert metrics["checkpoint"] == str(original / "epoch_2.pth")

    before, longer = contents(original), ["--cfg-options", "train_cfg.max_epochs=3"]
    copy, elsewhere = shutil.copytree(original, tmp_path / "copy"), tmp_path / "elsewhere"
    assert classify(copy, "--resume", *longer, more=BEST) == 0
    assert classify(elsewhere, "--resume", original / "epoch_2.pth", *longer, more=BEST) == 0
    assert contents(original) == before
    for folder in (copy, elsewhere):
        names = {path.name for path in folder.glob("*.pth")}
        assert names == {"best_accuracy_top1_epoch_3.pth", "epoch_3.pth"}


def test_an_early_stop_saves_the_model_that_was_scored(classify, scripted_scores, tmp_path):
    scripted_scores(50, 60, 55, 90)
    for flags in ([], ["--resume"]):
        assert classify(tmp_path, *flags, more=EARLY) == 0
        metrics = read_json(tmp_path / "metrics.json")
        assert (metrics["steps"], metrics["checkpoint"]) == (9, str(tmp_path / "epoch_3.pth"))
    assert opened(tmp_path / "epoch_3.pth")["meta"]["epoch"] == 3


def test_a_config_with_early_stopping_is_tested(classify, finished, tmp_path):
    assert classify(tmp_path, finished / "epoch_2.pth", command="test", more=EARLY) == 0
    assert scores(tmp_path) == scores(finished)


def test_a_second_run_in_one_folder_is_refused(classify, work, finished, capsys):
    with WorkDir(work):
        assert classify(work) == classify(work, work / "epoch_2.pth", command="test") == 1
    assert capsys.readouterr().err.count("Another run is using") == 2
    assert contents(work) == contents(finished)


def test_a_slurm_task_without_a_launcher_is_a_whole_run(classify, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SLURM_PROCID", "1")
    assert classify(tmp_path) == 0
    assert "Metrics:" in capsys.readouterr().out and "accuracy/top1" in scores(tmp_path)


def end_group(leader):
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


def is_locked(folder, *results):
    try:
        with Output(folder, results):
            return False
    except InputError:
        return True


@pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")
def test_ending_compare_ends_its_training(tiny_classifier, patterns, tmp_path, request):
    flags = ["--backbones", "acnet_r18", "--data-root", patterns, "--work-dir", tmp_path]
    flags += ["--cfg-options", "train_cfg.max_epochs=100000"]
    command = [sys.executable, "-m", "acshift_mm", "compare", tiny_classifier, *flags]
    compare = subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True)
    request.addfinalizer(lambda: end_group(compare.pid))
    while not (tmp_path / "acnet_r18/seed0/last_checkpoint").exists():
        assert compare.poll() is None
        time.sleep(0.1)
    assert is_locked(tmp_path, "comparison.md") and is_locked(tmp_path / "acnet_r18/seed0")
    os.kill(compare.pid, signal.SIGTERM)
    compare.communicate(timeout=60)  # The pipe closes once the child has gone too.
    assert not is_locked(tmp_path / "acnet_r18/seed0")
