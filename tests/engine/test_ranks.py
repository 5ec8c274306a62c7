import os
import socket
import subprocess
import sys

import pytest
import torch

from tests.helpers import ROOT, cli, read_json, scores


def torchrun(*arguments, ranks=2, tool="train"):
    start = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        f"--nproc_per_node={ranks}",
    ]
    scripts = [ROOT / "tests/engine/rank.py", ROOT / f"tools/{tool}.py"]
    command = [*start, "--local-addr=127.0.0.1", *scripts, *arguments]
    subprocess.run([*map(str, command), "--launcher", "pytorch"], check=True)


def test_two_ranks_train_resume_and_score_as_one(tiny_config, shapes, trained, tmp_path):
    """DDP stops at the second step if a parameter is unused."""
    flags = [tiny_config, "--data-root", shapes, "--work-dir", tmp_path, "--cfg-options"]
    flags += ["model.backbone.with_cp=True", "model.backbone.frozen_stages=1"]
    flags += [f"load_from={trained / 'epoch_12.pth'}", "optim_wrapper.optimizer.lr=1e-4"]
    torchrun(*flags, "train_cfg.max_epochs=1")
    torchrun(*flags, "--resume")
    assert read_json(tmp_path / "metrics.json")["steps"] == 4
    one = ["--data-root", shapes, "--work-dir", tmp_path / "one"]
    assert cli("test", tiny_config, tmp_path / "epoch_2.pth", *one) == 0
    assert scores(tmp_path)["coco/bbox_mAP_50"] > 0
    assert scores(tmp_path / "one") == pytest.approx(scores(tmp_path), abs=1e-3)


def test_ranks_without_a_launcher_are_refused(tiny_config, monkeypatch, capsys):
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert cli("train", tiny_config) == 1
    assert "--launcher pytorch" in capsys.readouterr().err


def test_the_slurm_script_passes_its_arguments_on(tmp_path):
    (tmp_path / "srun").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "srun").chmod(0o755)
    command = [ROOT / "tools/slurm_train.sh", "gpu", "job", "my config.py", "work", "--amp"]
    env = dict(PATH=f"{tmp_path}:/usr/bin:/bin", GPUS="16")
    words = subprocess.check_output(command, env=env, text=True).splitlines()
    assert "--ntasks=16" in words and "--partition=gpu" in words
    assert words[-6:] == ["my config.py", "--work-dir", "work", "--launcher", "slurm", "--amp"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="mmengine joins GPU ranks")
def test_slurm_tasks_find_one_another(tmp_path):
    (tmp_path / "scontrol").write_text("#!/bin/sh\necho 127.0.0.1\n")
    (tmp_path / "scontrol").chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    code = (
        "import torch; from acshift_mm.engine.ranks import join_ranks; join_ranks('slurm', {});"
        "x = torch.tensor(10 ** torch.distributed.get_rank()); torch.distributed.all_reduce(x);"
        "print(int(x)); torch.distributed.destroy_process_group()"
    )
    job = dict(os.environ, SLURM_NTASKS="2", SLURM_NODELIST="node1", MASTER_PORT=str(port))
    job["PATH"] = f"{tmp_path}:{job['PATH']}"
    job.pop("MASTER_ADDR", None)
    tasks = [
        subprocess.Popen(
            [sys.executable, "-c", code],
            env=dict(job, SLURM_PROCID=rank, SLURM_LOCALID=rank),
            stdout=subprocess.PIPE,
        )
        for rank in "01"
    ]
    assert [task.communicate(timeout=120)[0].split()[-1] for task in tasks] == [b"11", b"11"]
