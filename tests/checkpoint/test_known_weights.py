import pytest

from acshift_mm import swap_backbone
from acshift_mm.checkpoint.known_weights import known_weights
from acshift_mm.config.loading import load_config
from acshift_mm.config.preprocessing import preprocessing_of


@pytest.mark.parametrize(
    "name",
    [
        "mask-rcnn_x101-32x8d_fpn_1x_coco",
        "mask-rcnn_x101-32x4d_fpn_1x_coco",
        "mask-rcnn_r50-caffe_fpn_1x_coco",
        "fcos_r50-caffe_fpn_gn-head_1x_coco",
        "mask-rcnn_r50_fpn_gn-all_2x_coco",
        "mask-rcnn_r50-contrib_fpn_gn-all_2x_coco",
        "mask-rcnn_r50_fpn_1x_coco",
    ],
)
def test_an_mmdet_configs_own_weights_change_none_of_its_settings(name, capsys):
    before = load_config(name)
    backbone = before.model.backbone
    after = swap_backbone(before, f"acnet_r{backbone.depth}", backbone.init_cfg.checkpoint)
    assert preprocessing_of(after) == preprocessing_of(before)
    assert "style=" not in capsys.readouterr().out


def test_timms_rows_agree_with_timm():
    timm = pytest.importorskip("timm")
    facts = {name: known_weights(f"hf://timm/{name}") for name in timm.list_pretrained("res*")}
    assert facts["resnet18.a1_in1k"] and facts["resnet50d.ra4_e3600_r224_in1k"] is None
    for name in filter(facts.get, facts):
        theirs, ours = timm.models.get_pretrained_cfg(name), facts[name].preprocessing
        assert [*ours["mean"], *ours["std"]] == pytest.approx(
            [255 * v for v in theirs.mean + theirs.std]
        )


def test_a_download_is_known_by_its_published_file_name():
    caffe = known_weights("open-mmlab://detectron2/resnet50_caffe")
    assert caffe.style == "caffe" and known_weights("weights/resnet50_msra-5891d200.pth") == caffe
    assert known_weights("my_caffe_detectron-12345678.pth") is None
