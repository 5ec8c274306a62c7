import subprocess
import sys

import pytest
import torch
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.registry import init_default_scope

from acshift_mm import swap_backbone
from acshift_mm.backbones.family import architecture
from acshift_mm.config.loading import load_config
from acshift_mm.errors import InputError
from acshift_mm.layers.branches import AdaptiveLayer
from tests.helpers import as_if_trained, cli, read_json, relative_error, scores


def narrow(cfg):
    init_default_scope("mmdet")
    return MODELS.build({**cfg.model.backbone, "base_channels": 16, "init_cfg": None})


def test_a_caffe_config_keeps_its_choices():
    before = load_config("faster-rcnn_r50-caffe-dc5_1x_coco")
    after = swap_backbone(before, "acnet_r50")
    expected = dict(before.model.backbone, type="ACNetResNet", connection="dataset")
    assert after.model.backbone == expected and before.model.backbone.type == "ResNet"
    assert after.model.data_preprocessor == before.model.data_preprocessor


def test_preprocessing_follows_new_weights():
    cfg = swap_backbone("retinanet_r50-caffe_fpn_1x_coco", "acnet_r50", "torchvision://resnet50")
    assert cfg.model.data_preprocessor.bgr_to_rgb and cfg.model.data_preprocessor.std[0] > 50


def test_a_shift_network_is_unfrozen_and_says_so(capsys):
    backbone = swap_backbone("fcos_r50-caffe_fpn_gn-head_1x_coco", "shift4c_r50").model.backbone
    assert (backbone.init_cfg, backbone.frozen_stages, backbone.norm_eval) == (None, -1, False)
    assert backbone.norm_cfg.requires_grad and "random weights" in capsys.readouterr().out


def test_a_deeper_network_widens_the_neck_and_takes_the_sibling_weights():
    model = swap_backbone("retinanet_r18_fpn_1x_coco", "acnet_r101").model
    assert model.neck.in_channels == [256, 512, 1024, 2048]
    assert model.backbone.init_cfg.checkpoint == "torchvision://resnet101"


@pytest.mark.parametrize(
    "name, backbone",
    [
        ("faster-rcnn_r50-mdconv-c3-c5_fpn_1x_coco", "acnet_r50"),
        ("mask-rcnn_r50-gcb-r4-c3-c5_fpn_1x_coco", "acnet_r50"),
        ("faster-rcnn_x101-32x4d_fpn_1x_coco", "acnet_r101"),
    ],
)
def test_dcn_plugins_and_groups_carry_over_to_acnet(name, backbone):
    theirs, ours = as_if_trained(narrow(load_config(name))), narrow(swap_backbone(name, backbone))
    assert not ours.load_state_dict(theirs.state_dict(), strict=False).unexpected_keys
    ours.eval()
    x = torch.randn(1, 3, 48, 48)
    assert relative_error(ours(x), theirs(x)) < 1e-4
    ours(x)[-1].sum().backward()
    layer = ours.layer3[1].conv2
    assert isinstance(layer, AdaptiveLayer) and layer.self_weight.grad.any()


@pytest.mark.parametrize(
    "name, backbone, message",
    [
        ("faster-rcnn_r50-dconv-c3-c5_fpn_1x_coco", "shift4c_r50", "model.backbone.dcn=None"),
        ("faster-rcnn_r50_fpn_gn-ws-all_1x_coco", "acnet_r50", "conv_cfg"),
        ("faster-rcnn_r50_fpn_1x_coco", "acnet50", "Choose from"),
    ],
)
def test_what_cannot_carry_over_is_refused_by_name(name, backbone, message):
    with pytest.raises(InputError, match=message):
        swap_backbone(name, backbone)


PYTHON_STYLE = """
from mmdet.models import FPN, FCOSHead, ResNet, SingleStageDetector

model = dict(
    type=SingleStageDetector,
    backbone=dict(type=ResNet, depth=50, frozen_stages=1, pretrained="torchvision://resnet50"),
    neck=dict(type=FPN, in_channels=[256, 512, 1024, 2048], out_channels=32, num_outs=5),
    bbox_head=dict(type=FCOSHead, num_classes=2, in_channels=32),
)
"""


def test_defaults_do_not_make_another_network():
    spelled_out = dict(type="mmdet.ShiftResNet", depth=101, neighborhood="4c", flatten=False)
    assert architecture(spelled_out) == architecture(dict(type="ShiftResNet"))
    assert architecture(spelled_out) != architecture(dict(type="ShiftResNet", multi_shift=False))


BUILD = """
import sys
from mmengine.config import Config
from mmengine.registry import init_default_scope
for path in sys.argv[1:]:
    cfg = Config.fromfile(path)
    from mmdet.registry import MODELS
    init_default_scope("mmdet")
    backbone = MODELS.build(cfg.model).backbone
    print("built", type(backbone).__name__, backbone.norm_eval)
"""


def test_written_configs_serve_other_programs_in_both_styles(tmp_path):
    python_style = tmp_path / "mine.py"
    python_style.write_text(PYTHON_STYLE)
    old, new = tmp_path / "old.py", tmp_path / "new.py"
    assert cli("config", "retinanet_r50_fpn_1x_coco", "--backbone", "acnet_r50", "-o", old) == 0
    assert cli("config", python_style, "--backbone", "shift4c_r50", "-o", new) == 0
    assert len(old.read_text().splitlines()) < 8
    assert cli("config", python_style, "--backbone", "acnet_r50", "-o", old) == 1
    (tmp_path / "build.py").write_text(BUILD)
    command = [sys.executable, "-m", "acshift_mm", "run", tmp_path / "build.py", old, new]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert lines[-2:] == ["built ACNetResNet True", "built ShiftResNet False"]


def test_checkpoints_across_backbones(tiny_config, shapes, trained, tmp_path, capsys):
    def run(command, *flags, name):
        return cli(
            command, tiny_config, *flags, "--data-root", shapes, "--work-dir", tmp_path / name
        )

    assert run("train", "--backbone", "resnet50", name="resnet") == 0
    checkpoint = tmp_path / "resnet/epoch_2.pth"
    assert run("test", checkpoint, "--backbone", "acnet_r50", name="acnet") == 0
    before, after = (read_json(tmp_path / n / "detections.bbox.json") for n in ("resnet", "acnet"))
    assert [d["score"] for d in after] == pytest.approx([d["score"] for d in before], abs=1e-4)
    assert read_json(tmp_path / "acnet/metrics.json")["backbone"]["type"] == "ACNetResNet"

    assert run("train", "--backbone", "shift4c_r50", name="shift") == 0
    assert run("test", tmp_path / "shift/epoch_2.pth", name="again") == 0
    assert scores(tmp_path / "again") == scores(tmp_path / "shift")
    assert run("test", trained / "epoch_12.pth", "--backbone", "shift4c_r50", name="no") == 1
    assert "needs ACNetResNet" in capsys.readouterr().err


@pytest.mark.parametrize("name, depth", [("acnet_r18", 18), ("resnet34", 34)])
def test_a_shallower_network_narrows_the_neck_and_takes_the_sibling_weights(name, depth):
    model = swap_backbone("mask_rcnn_r50_fpn", name).model
    assert model.neck.in_channels == [64, 128, 256, 512]
    assert model.backbone.init_cfg.checkpoint == f"hf://timm/resnet{depth}.a1_in1k"
    assert swap_backbone("resnet50_in1k", name).model.head.in_channels == 512
    assert swap_backbone("trinet_r50_cuhk03", name).model.backbone.depth == depth


@pytest.mark.parametrize("backbone", ["acnet_r18", "resnet18"])
@pytest.mark.parametrize(
    "name, message",
    [
        ("faster-rcnn_r50-dconv-c3-c5_fpn_1x_coco", "model.backbone.dcn=None"),
        ("faster-rcnn_x101-32x4d_fpn_1x_coco", "groups"),
        ("faster-rcnn_r50-caffe-dc5_1x_coco", "no neck.in_channels"),
    ],
)
def test_what_needs_bottlenecks_is_refused(name, message, backbone):
    with pytest.raises(InputError, match=message):
        swap_backbone(name, backbone)


@pytest.mark.parametrize(
    "top, kind, frozen",
    [
        (dict(task="reid"), "ResNet", False),
        (dict(default_scope="mmdet"), "ResNet", True),
        (dict(default_scope="mmdet"), "ACNetResNet", True),
        (dict(default_scope="mmdet"), "acshift_mm.ACNetResNet", False),
        (dict(default_scope=None), "acshift_mm.integrations.mmdet.ACNetResNet", True),
        (dict(default_scope="mmpretrain"), "ResNet", False),
    ],
)
def test_a_swap_freezes_the_norms_only_if_they_were_frozen(top, kind, frozen):
    cfg = Config(dict(top, model=dict(backbone=dict(type=kind, depth=50))))
    assert swap_backbone(cfg, "acnet_pixel_r50").model.backbone.norm_eval is frozen
