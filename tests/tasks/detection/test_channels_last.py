import copy

import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from mmcv.ops import RoIAlign
from mmdet.registry import MODELS
from mmengine.registry import init_default_scope

from acshift_mm.compat import mmcv_ops
from acshift_mm.config.loading import load_config
from acshift_mm.ops.roi_align import roi_align
from acshift_mm.tasks.detection.channels_last import use_channels_last
from tests.helpers import as_if_trained, cli, relative_error


def detector(config, **changes):
    init_default_scope("mmdet")
    cfg = load_config(config)
    cfg.merge_from_dict(changes)
    return MODELS.build(cfg.model)


def test_channels_last_changes_no_mask_logit_or_gradient(tiny_config):
    model, results = detector(tiny_config), []
    as_if_trained(model.backbone)
    twin, x = copy.deepcopy(model), torch.randn(2, 3, 96, 128)
    use_channels_last(model)
    assert not model.extract_feat(x)[0].is_contiguous()
    rois = torch.tensor([[0, 5, 9, 60, 50], [1, 0, 2, 127, 95.0]])
    for each in (model, twin):
        masks = each.roi_head._mask_forward(each.extract_feat(x), rois)["mask_preds"]
        weight = each.neck.lateral_convs[0].conv.weight
        results.append([masks, *torch.autograd.grad(masks.square().sum(), weight)])
    assert relative_error(*results) < 1e-3


@pytest.mark.parametrize("change", [{"model.neck.type": "PAFPN"}, {"model.type": "PointRend"}])
def test_a_detector_with_other_parts_keeps_its_layout(tiny_config, change):
    model = detector(tiny_config, **change)
    use_channels_last(model)
    assert all(parameter.is_contiguous() for parameter in model.parameters())


@given(st.integers(0, 10**6), st.integers(1, 3), st.integers(0, 6))
def test_roi_align_and_its_gradient_are_torchvisions(seed, samples, count):
    torch.manual_seed(seed)
    maps = torch.randn(2, 3, *torch.randint(1, 12, (2,)), dtype=torch.float64, requires_grad=True)
    corners = torch.rand(count, 2, 2, dtype=torch.float64).sort(1).values.flatten(1) * 70 - 12
    rois = torch.cat([torch.randint(2, (count, 1)), corners], 1)
    ours = roi_align(maps, rois, (3, 5), 0.25, samples)
    theirs = torchvision.ops.roi_align(maps, rois, (3, 5), 0.25, samples, aligned=True)
    grad = torch.randn_like(theirs)
    torch.testing.assert_close(*([y, *torch.autograd.grad(y, maps, grad)] for y in (ours, theirs)))


@pytest.mark.skipif(not mmcv_ops.in_use(), reason="compiled mmcv has no bfloat16")
def test_mixed_precision_does_not_round_the_rois(tiny_config, shapes, tmp_path):
    seen = set()

    def note(module, inputs):
        if isinstance(module, RoIAlign):
            seen.add(inputs[1].dtype)

    flags = ["--data-root", shapes, "--work-dir", tmp_path, "--epochs", 1, "--device", "cpu"]
    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        assert cli("train", tiny_config, *flags, "--amp") == 0
    assert seen == {torch.float32}


@pytest.mark.parametrize(("plugin", "fits"), [("ContextBlock", True), ("NonLocal2d", False)])
def test_of_plugins_only_gcnets_block_runs_channels_last(tiny_config, plugin, fits):
    block = dict(type=plugin, **(dict(ratio=0.5) if fits else {}))
    backbone = dict(type="ResNet", depth=50, base_channels=4, _delete_=True)
    backbone["plugins"] = [dict(cfg=block, position="after_conv3")]
    model = detector(tiny_config, **{"model.backbone": backbone})
    as_if_trained(model.backbone)
    expected = model.extract_feat(x := torch.randn(2, 3, 64, 96))
    use_channels_last(model)
    assert model.backbone.conv1.weight.is_contiguous() != fits
    assert relative_error(model.extract_feat(x), expected) < 1e-3
