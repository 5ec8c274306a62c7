"""What Windows does differently: it spawns data workers, and its redirected output is not UTF-8."""

import os
import subprocess
import sys

import pytest

from tests.helpers import ROOT, assert_same_weights, cli, read_json

# As under the `acshift-mm` command, a spawned worker finds no main script to import us for it.
SPAWNING = """
import multiprocessing, sys
from acshift_mm.cli.main import main
multiprocessing.set_start_method("spawn")
sys.exit(main())
"""
SPAWN = ["env_cfg.mp_cfg.mp_start_method=spawn"]
SPAWN += [f"{loop}_dataloader.num_workers=1" for loop in ("train", "val")]


def as_on_windows(*arguments):
    """Also with ASCII as the encoding of the console and of files."""
    ascii_only = dict(LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0", PYTHONIOENCODING="ascii")
    command = [sys.executable, "-c", SPAWNING, *map(str, arguments)]
    result = subprocess.run(command, cwd=ROOT, env=os.environ | ascii_only, capture_output=True)
    assert result.returncode == 0, (result.stdout + result.stderr).decode()
    return result.stdout.decode("ascii")


def test_a_detector_trains_as_it_does_without_workers(tiny_config, shapes, tmp_path):
    flags = [tiny_config, "--data-root", shapes, "--seed", 0, "--backbone", "shift4c_r50"]
    flags += ["--device", "cpu", "--cfg-options", "train_cfg.max_epochs=1"]
    said = as_on_windows("train", *flags, *SPAWN, "--work-dir", tmp_path / "spawned")
    assert "-> ShiftResNet" in said
    assert cli("train", *flags, "--work-dir", tmp_path / "alone") == 0
    assert_same_weights(tmp_path / "spawned/epoch_1.pth", tmp_path / "alone/epoch_1.pth")


@pytest.mark.parametrize(
    "config, data, options",
    [
        ("tiny_classifier", "patterns", SPAWN),
        ("tiny_reid", "people", ["data.workers=1", "schedule.save_every=6"]),
    ],
)
def test_the_other_tasks_train(config, data, options, tmp_path, request):
    config, data = map(request.getfixturevalue, (config, data))
    as_on_windows(
        "train", config, "--data-root", data, "--work-dir", tmp_path, "--cfg-options", *options
    )
    assert read_json(tmp_path / "metrics.json")["steps"] == 6


def test_distill_draws_the_same_crops_with_workers(teacher_file, shapes, tmp_path):
    flags = [
        "--backbone",
        "acnet_generalized_r50",
        "--teacher",
        teacher_file,
        "--data-root",
        shapes,
    ]
    flags += ["--size", 64, "--batch-size", 4, "--steps", 2, "--device", "cpu"]
    as_on_windows("distill", *flags, "--workers", 1, "--work-dir", tmp_path / "spawned")
    assert cli("distill", *flags, "--work-dir", tmp_path / "alone") == 0
    assert_same_weights(tmp_path / "spawned/backbone.pth", tmp_path / "alone/backbone.pth")


def test_a_table_with_signs_beyond_ascii_is_printed(tmp_path):
    flags = ["--backbones", "acnet_r18", "--sizes", 64, "--batch", 2, "--rounds", 1]
    assert "ms (quartiles)" in as_on_windows("benchmark", *flags, "--out-dir", tmp_path)
