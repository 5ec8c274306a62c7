"""Skipped unless mmpose is installed, as docs/other_libraries.md describes."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from acshift_mm import swap_backbone
from acshift_mm.checkpoint.read import read_checkpoint
from acshift_mm.errors import InputError
from tests.helpers import cli, run_python

ROOT = Path(pytest.importorskip("mmpose").__file__).parent / ".mim"
CONFIGS = ROOT / "configs/body_2d_keypoint/topdown_heatmap/coco"


def test_hrnet_is_refused():
    with pytest.raises(InputError, match=r"HRNet gives feature maps at the strides \[4\]"):
        swap_backbone(CONFIGS / "td-hm_hrnet-w32_8xb64-210e_coco-256x192.py", "acnet_r50")


def test_mmposes_own_tool_trains_a_step(tmp_path):
    random = np.random.default_rng(0)
    (tmp_path / "train2017").mkdir()
    Image.fromarray(random.integers(0, 255, (64, 64, 3), np.uint8)).save(
        tmp_path / "train2017/a.png"
    )
    person = dict(image_id=1, category_id=1, bbox=[4, 4, 56, 56], area=3136, iscrowd=0)
    joints = np.c_[random.integers(8, 56, (17, 2)), np.full(17, 2)].ravel().tolist()
    labels = dict(
        images=[dict(id=1, file_name="a.png", width=64, height=64)],
        annotations=[dict(person, id=n, keypoints=joints, num_keypoints=17) for n in range(1, 5)],
        categories=[dict(id=1, name="person")],
    )
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    swap = ["--backbone", "acnet_r18", "--backbone-weights", "none", "-o", tmp_path / "pose.py"]
    assert cli("config", CONFIGS / "td-hm_res50_8xb64-210e_coco-256x192.py", *swap) == 0
    loader = dict(batch_size=2, num_workers=0, persistent_workers=False)
    loader |= {"dataset.data_root": tmp_path, "dataset.ann_file": "labels.json"}
    options = [f"train_dataloader.{key}={value}" for key, value in loader.items()]
    options += ["train_cfg.max_epochs=1", "default_hooks.checkpoint.save_best=None"]
    words = [ROOT / "tools/train.py", tmp_path / "pose.py", "--work-dir", tmp_path, "--no-validate"]
    words += ["--cfg-options", *options]
    run_python(f"from acshift_mm.cli.main import main; main({['run', *map(str, words)]})")
    state = read_checkpoint(tmp_path / "epoch_1.pth").state_dict
    assert state["backbone.layer3.0.conv1.self_weight"].any()
