from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from acshift_mm import ACNetResNet, swap_backbone
from acshift_mm.checkpoint.read import read_checkpoint
from tests.helpers import as_if_trained, cli, relative_error, run_python

ROOT = Path(pytest.importorskip("mmseg").__file__).parent / ".mim"
PSPNET = ROOT / "configs/pspnet/pspnet_r50-d8_4xb2-40k_cityscapes-512x1024.py"


@pytest.mark.parametrize("extra", [dict(contract_dilation=True), dict(multi_grid=(1, 2, 4))])
def test_dilations_are_those_of_mmsegs_resnet(extra):
    settings = dict(depth=50, stem_channels=4, base_channels=4, strides=(1, 2, 1, 1))
    settings |= dict(dilations=(1, 1, 2, 4), **extra)
    theirs = as_if_trained(import_module("mmseg.models").ResNet(**settings))
    ours, x = ACNetResNet(**settings).eval(), torch.randn(1, 3, 72, 72)
    ours.load_state_dict(theirs.state_dict(), strict=False)
    assert relative_error(ours(x), theirs(x)) < 1e-4


def test_the_weights_beside_the_backbone_and_the_heads_follow():
    model = swap_backbone(PSPNET, "acnet_r18").model
    assert model.backbone.init_cfg.checkpoint == "open-mmlab://resnet18_v1c"
    assert (model.decode_head.in_channels, model.auxiliary_head.in_channels) == (512, 256)
    model = swap_backbone(PSPNET, "shift4c_r50").model
    assert "pretrained" not in model and model.backbone.init_cfg is None


def test_mmsegs_own_tool_trains_a_step(tmp_path):
    for folder, name in (("leftImg8bit", "leftImg8bit"), ("gtFine", "gtFine_labelTrainIds")):
        (tmp_path / folder / "train").mkdir(parents=True)
        pixels = np.random.default_rng(0).integers(0, 19, (64, 64), np.uint8)
        Image.fromarray(pixels).save(tmp_path / folder / f"train/a_{name}.png")
    swap = ["--backbone", "acnet_r18", "--backbone-weights", "none"]
    assert cli("config", PSPNET, *swap, "-o", config := tmp_path / "psp.py") == 0
    options = [f"train_dataloader.dataset.data_root={tmp_path}", "train_cfg.max_iters=2"]
    options += ["train_dataloader.num_workers=0", "train_dataloader.persistent_workers=False"]
    options += ["train_dataloader.dataset.pipeline.3.crop_size=(64,64)"]
    options += ["model.data_preprocessor.size=(64,64)"]
    options += [f"val_{part}=None" for part in ("cfg", "dataloader", "evaluator")]
    words = [ROOT / "tools/train.py", config, "--work-dir", tmp_path, "--cfg-options", *options]
    run_python(f"from acshift_mm.cli.main import main; main({['run', *map(str, words)]})")
    state = read_checkpoint(tmp_path / "iter_2.pth").state_dict
    assert state["backbone.layer3.0.conv1.self_weight"].any()
