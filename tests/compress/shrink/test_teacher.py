from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmengine.registry import init_default_scope

from acshift_mm.compress.shrink.teacher import Follower, _error
from acshift_mm.config.loading import load_config
from acshift_mm.engine.costs import multiply_adds
from acshift_mm.study.benchmark.steps import drawn_samples


@pytest.fixture
def teacher(tiny_config):
    init_default_scope("mmdet")
    return MODELS.build(load_config(tiny_config).model).eval()


def teacher_loss(student, teacher, images):
    Follower(student, teacher)
    losses = student(images, drawn_samples(images), mode="loss")
    assert "loss_mask" in losses
    return losses["loss_teacher"]


def test_a_copy_has_no_loss_and_each_part_adds_its_own(teacher):
    images = torch.randn(2, 3, 128, 128)
    assert teacher_loss(deepcopy(teacher), teacher, images) < 1e-8
    for name in ("rpn_head.rpn_cls", "roi_head.bbox_head.fc_cls", "roi_head.mask_head.conv_logits"):
        student = deepcopy(teacher)
        student.get_submodule(name).bias.data += 1
        teacher_loss(student, teacher, images).backward()
        assert (student.get_submodule(name).bias.grad > 0).all()
    assert all(parameter.grad is None for parameter in teacher.parameters())


def test_the_teachers_heads_read_the_teachers_maps(teacher):
    student, images = deepcopy(teacher), torch.randn(2, 3, 128, 128)
    student.neck.fpn_convs[0].gn.bias.data += 1
    for net in (student, teacher):
        del net.roi_head
    maps = [net.extract_feat(images) for net in (student, teacher)]
    outputs = [sum(net.rpn_head(x), []) for net, x in zip((student, teacher), maps, strict=True)]
    expected = sum(
        torch.stack([F.mse_loss(x, y) / y.var() for x, y in zip(*pair, strict=True)]).mean()
        for pair in (maps, outputs)
    )

    def forward(images, _):
        student.rpn_head(student.extract_feat(images))
        return {}

    Follower(student, teacher)
    student.loss = forward
    actual = student(images, [], mode="loss")["loss_teacher"]
    assert float(actual) == pytest.approx(float(expected), rel=1e-3)


def test_narrower_maps_are_compared_by_what_can_be_predicted_from_them():
    ours = torch.randn(2, 3, 20, 20, requires_grad=True)
    mixed = F.conv2d(ours.detach(), torch.randn(8, 3, 1, 1), torch.randn(8))
    assert _error(ours, mixed) < 1e-4
    rows, wanted = (x.detach().movedim(1, -1).flatten(0, 2) for x in (ours, mixed.relu()))
    rows = F.pad(rows, (0, 1), value=1)
    left = wanted - rows @ torch.linalg.lstsq(rows, wanted).solution
    expected = left.square().mean() / wanted.var(0).mean()
    assert _error(ours, mixed.relu()).item() == pytest.approx(expected.item(), rel=0.01)


def test_multiply_adds_are_those_of_the_layers_shapes(teacher):
    backbone, counted = teacher.backbone, []

    def count(layer, inputs, output):
        counted.append(layer.weight.numel() * output[:, 0].numel())

    images = torch.randn(1, 3, 64, 64)
    actual = multiply_adds(backbone, [images])
    for layer in backbone.modules():
        if getattr(layer, "weight", torch.zeros(1)).ndim == 4:
            layer.register_forward_hook(count)
    backbone(images)
    assert actual == pytest.approx(sum(counted), rel=0.02)  # ACNet's global branch is the rest.
