import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmengine.config import Config

from acshift_mm import PlainResNet
from acshift_mm.checkpoint import read
from acshift_mm.config.job import Job
from acshift_mm.config.loading import load_config
from acshift_mm.config.plan import make_plan, place_run
from acshift_mm.errors import InputError
from acshift_mm.saved.differences import differences
from tests.helpers import as_if_trained, cli, opened


def plan_of(config, **flags):
    job = Job(str(config), **flags)
    return make_plan(job, place_run(job), None, None)


def test_typed_options_win_and_the_listed_changes_are_true():
    typed = {"multi_shift": False, "norm_cfg.eps": 0.1, "frozen_stages": -1, "dcn": None}
    options = {f"model.backbone.{key}": value for key, value in typed.items()}
    plan = plan_of(
        "fcos_r50-caffe_fpn_gn-head_1x_coco", backbone="shift4c_r50", cfg_options=options
    )
    assert plan.backbone.multi_shift is False and plan.backbone.norm_eval is False
    assert plan.backbone.norm_cfg == dict(type="BN", requires_grad=True, eps=0.1)
    assert "multi_shift=False" in plan.changes[0]
    assert not any("frozen_stages" in change for change in plan.changes)


def test_a_typed_preprocessing_wins_over_the_weights():
    options = {"model.data_preprocessor.std": [2, 2, 2]}
    flags = dict(backbone_weights="torchvision://resnet50", cfg_options=options)
    preprocessor = plan_of("retinanet_r50-caffe_fpn_1x_coco", **flags).cfg.model.data_preprocessor
    assert preprocessor.std == [2, 2, 2] and preprocessor.bgr_to_rgb


def test_an_option_that_makes_the_weights_misfit_gives_a_random_start():
    options = {"model.backbone.connection": "generalized"}
    plan = plan_of("mask_rcnn_acnet_r50_fpn", backbone="acnet_r50", cfg_options=options)
    assert plan.backbone.connection == "generalized" and plan.backbone.init_cfg is None


def test_an_option_against_the_checkpoints_network_is_refused_by_name(tiny_config, trained):
    flags = dict(checkpoint=str(trained / "epoch_12.pth"))
    with pytest.raises(InputError, match="Leave model.backbone.connection out"):
        plan_of(tiny_config, **flags, cfg_options={"model.backbone.connection": "pixel"})


@pytest.mark.parametrize("backbone", ["acnet_r50", "resnet50"])
def test_starting_weights_are_read_once(backbone, tiny_config, shapes, tmp_path, monkeypatch):
    state, reads = as_if_trained(PlainResNet(50, base_channels=4)).state_dict(), []
    torch.save(state, weights := tmp_path / "start.pth")
    monkeypatch.setattr(
        read, "_load", lambda path, load=read._load: reads.append(path) or load(path)
    )
    flags = ["--backbone", backbone, "--backbone-weights", weights, "--work-dir", tmp_path]
    options = ["--cfg-options", "train_cfg.max_epochs=1", "model.backbone.frozen_stages=1"]
    assert cli("train", tiny_config, "--data-root", shapes, *flags, *options) == 0
    key, trained = "layer1.2.conv2.weight", opened(tmp_path / "epoch_1.pth")["state_dict"]
    assert reads == [weights] and trained[f"backbone.{key}"].equal(state[key])


numbers = st.integers(0, 3)
sections = st.fixed_dictionaries(dict(a=numbers, b=st.tuples(numbers, numbers)))
configs = st.fixed_dictionaries(dict(x=sections, y=st.lists(sections, min_size=2, max_size=2)))


@given(configs, configs)
def test_differences_are_the_options_that_turn_one_config_into_the_other(before, now):
    cfg = Config(before)
    cfg.merge_from_dict({each.key: each.now for each in differences(before, now)})
    assert cfg.to_dict() == now


@pytest.mark.parametrize("path", ["smooth_l1_loss.L1Loss", "iou_loss.GIoULoss", "ghm_loss.GHMR"])
def test_a_pure_python_config_may_import_a_loss_from_its_module(path, tmp_path):
    from mmdet.registry import MODELS

    module, name = path.split(".")
    text = f"from mmdet.models.losses.{module} import {name}\nmodel = dict(loss=dict(type={name}))"
    (config := tmp_path / "pure.py").write_text(text)
    assert type(MODELS.build(load_config(config).model.loss)).__name__ == name
