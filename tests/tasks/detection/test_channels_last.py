import copy

import pytest
import torch
from mmdet.registry import MODELS
from mmengine.registry import init_default_scope

from acshift_mm.config.loading import load_config
from acshift_mm.tasks.detection.channels_last import use_channels_last
from tests.helpers import as_if_trained, relative_error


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
