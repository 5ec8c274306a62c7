import pytest
import torch
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.registry import init_default_scope

import acshift_mm
from acshift_mm import swap_backbone
from acshift_mm.checkpoint.known_weights import RGB
from acshift_mm.config.loading import load_config
from acshift_mm.config.preprocessing import preprocessing_of
from acshift_mm.errors import InputError
from tests.helpers import as_if_trained, cli, opened, read_json, relative_error, scores

RTMDET, YOLOX = "rtmdet_tiny_8xb32-300e_coco", "yolox_nano_8xb8-300e_coco"
SWIN = "mask-rcnn_swin-t-p4-w7_fpn_1x_coco"
CONVNEXT = "mask-rcnn_convnext-t-p4-w7_fpn_amp-ms-crop-3x_coco"


def built(cfg):
    init_default_scope("mmdet")
    model = MODELS.build(cfg.model)
    model.eval()
    return model


@pytest.mark.parametrize("name", [YOLOX, SWIN, "yolov3_mobilenetv2_8xb24-320-300e_coco"])
def test_the_heads_get_maps_of_the_same_shapes(name):
    swapped, x = swap_backbone(name, "acnet_r18"), torch.randn(1, 3, 64, 96)
    before, after = (built(cfg).extract_feat(x) for cfg in (load_config(name), swapped))
    assert [y.shape for y in after] == [y.shape for y in before]
    assert preprocessing_of(swapped) == RGB
    assert swapped.model.backbone.init_cfg.checkpoint == "hf://timm/resnet18.tv_in1k"


def test_a_neck_that_is_as_wide_as_its_inputs_stays(capsys):
    before, after = load_config(RTMDET), swap_backbone(RTMDET, "shift4c_r50")
    adapter, neck = after.model.neck
    assert neck == before.model.neck and adapter.in_channels == [512, 1024, 2048]
    assert after.model.backbone.norm_cfg.type == "SyncBN" and not after.model.backbone.norm_eval
    assert after.model.data_preprocessor == before.model.data_preprocessor
    assert "random weights" in capsys.readouterr().out


def test_a_map_at_stride_64_is_added():
    neck = swap_backbone("rtmdet_x_p6_4xb8-300e_coco", "acnet_r18").model.neck
    maps = [torch.randn(1, 128 * 2**n, 8 >> n, 8 >> n) for n in range(3)]
    expected = [(channels, 8 >> n) for n, channels in enumerate(neck[1].in_channels)]
    assert [y.shape[1:3] for y in MODELS.build(neck[0])(maps)] == expected


def test_optimiser_settings_for_the_old_layers_go():
    cfg = swap_backbone("mask2former_swin-t-p4-w7-224_8xb2-lsj-50e_coco", "acnet_r50")
    keys = cfg.optim_wrapper.paramwise_cfg.custom_keys
    assert set(keys) == {"backbone", "query_embed", "query_feat", "level_embed"}
    assert cfg.model.panoptic_head.in_channels == [256, 512, 1024, 2048]
    cfg = swap_backbone(CONVNEXT, "acnet_r50")
    assert cfg.optim_wrapper.paramwise_cfg is None and "Default" in cfg.optim_wrapper.constructor
    assert cfg.model.backbone.norm_eval


def test_a_classifier_whose_backbone_pooled():
    from mmpretrain.models import build_classifier

    cfg = swap_backbone("convnext-tiny_32xb128_in1k", "acnet_r18")
    init_default_scope("mmpretrain")
    assert build_classifier(cfg.model)(torch.randn(2, 3, 32, 32)).shape == (2, 1000)


@pytest.mark.parametrize("name", ["acnet_r50", "shift4c_r50"])
def test_groups_go_where_they_have_no_weights_or_no_place(name, capsys):
    backbone = swap_backbone("faster-rcnn_x101-64x4d_fpn_1x_coco", name).model.backbone
    assert capsys.readouterr().out.count("groups are dropped") == 1
    assert "groups" not in backbone and "ResNeXt" not in backbone.get("base", "")


@pytest.mark.parametrize(
    "name, backbone, message",
    [
        ("tridentnet_r50-caffe_1x_coco", "acnet_r50", "num_branch"),
        ("cascade-rcnn_r50-rfp_1x_coco", "acnet_r50", r"strides \[1, 4, 8, 16, 32\]"),
        ("vfnet_res2net101-mdconv-c3-c5_fpn_ms-2x_coco", "acnet_r50", "model.backbone.dcn=None"),
        (SWIN, "adaptive", "no plain 3×3"),
        ("mask_rcnn_shift4c_r101_fpn", "adaptive", "no 3×3"),
    ],
)
def test_what_cannot_carry_over_is_refused_by_name(name, backbone, message):
    with pytest.raises(InputError, match=message):
        swap_backbone(name, backbone)


def test_adaptive_makes_a_resnet_an_acnet():
    names = ("adaptive", "acnet_r18")
    ours, named = (swap_backbone("retinanet_r18_fpn_1x_coco", name).model for name in names)
    assert ours == named


def test_an_adaptive_cspnext_keeps_its_outputs_and_learns(tmp_path):
    assert cli("config", RTMDET, "--backbone", "adaptive", "-o", tmp_path / "adaptive.py") == 0
    theirs, ours = built(load_config(RTMDET)), built(Config.fromfile(tmp_path / "adaptive.py"))
    as_if_trained(theirs.backbone)
    assert not ours.load_state_dict(theirs.state_dict(), strict=False).unexpected_keys
    x = torch.randn(1, 3, 64, 64)
    assert relative_error(ours.extract_feat(x), theirs.extract_feat(x)) < 1e-4
    ours.backbone(x)[-1].sum().backward()
    assert ours.backbone.stage2[0].conv.self_weight.grad.any()


SMALL = """
_base_ = "mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py"
head = dict(exp_on_reg=True)  # Else an untrained head's boxes may all have negative sizes.
model = dict(backbone=dict(init_cfg=None), bbox_head=head, test_cfg=dict(max_per_img=10))
load, pack = dict(type="LoadImageFromFile"), dict(type="PackDetInputs")
resize = dict(type="Resize", scale=(64, 64))
labels = dict(type="LoadAnnotations")
few = dict(batch_size=4, num_workers=0)
train_dataloader = dict(dataset=dict(pipeline=[load, labels, resize, pack]), **few)
val_dataloader = dict(dataset=dict(pipeline=[load, resize, pack]), **few)
test_dataloader = val_dataloader
train_cfg = dict(max_epochs=1)
"""


@pytest.mark.parametrize("backbone", ["acnet_r18", "adaptive"])
def test_rtmdet_trains_and_its_checkpoint_needs_no_flag(backbone, shapes, tmp_path):
    (config := tmp_path / "small.py").write_text(SMALL)
    data, checkpoint = ["--data-root", shapes, "--work-dir"], tmp_path / "a/epoch_1.pth"
    swap = ["--backbone", backbone, "--backbone-weights", "none"]
    assert cli("train", config, *swap, *data, tmp_path / "a") == 0
    assert any("self_weight" in key for key in opened(checkpoint)["state_dict"])
    assert cli("test", config, checkpoint, *data, tmp_path / "b") == 0
    assert scores(tmp_path / "a") == scores(tmp_path / "b")
    trained, tested = (read_json(tmp_path / name / "detections.bbox.json") for name in "ab")
    assert trained == tested and trained
    assert len(acshift_mm.load(checkpoint, score_thr=0)(shapes / "val/val_001.png")) == 10
