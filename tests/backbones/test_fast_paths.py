import copy

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torchvision.models.detection.backbone_utils import BackboneWithFPN

from acshift_mm import ACNetResNet, ShiftResNet
from acshift_mm.backbones.resnet import PlainResNet
from acshift_mm.layers.branches import AdaptiveLayer
from acshift_mm.ops.reshift import plain
from tests.helpers import as_if_trained, awake, needs_compile, relative_error

SMALL = dict(depth=50, base_channels=6, num_stages=2)
NETWORKS = {
    "acnet": lambda **k: ACNetResNet(**SMALL, **k),
    "no global": lambda **k: ACNetResNet(branches=("self", "local"), **SMALL, **k),
    "no local": lambda **k: ACNetResNet(branches=("self", "global"), **SMALL, **k),
    "pixel": lambda **k: ACNetResNet(connection="pixel", **SMALL, **k),
    "position": lambda **k: ACNetResNet(connection="position", **SMALL, **k),
    "generalized": lambda **k: ACNetResNet(connection="generalized", **SMALL, **k),
    "multi": lambda **k: ShiftResNet(**SMALL, **k),
    "single": lambda **k: ShiftResNet(neighborhood="8c", multi_shift=False, **SMALL, **k),
}
OPTIONS = [
    {},
    dict(style="caffe", avg_down=False),
    dict(deep_stem=True, avg_down=True),
    dict(strides=(2, 1), dilations=(1, 2)),
    dict(norm_cfg=dict(type="GN", num_groups=2)),
    dict(norm_eval=True, frozen_stages=1),
    dict(with_cp=True),
    dict(drop_path_rate=0.5),
]


def build(name, **options):
    torch.manual_seed(0)
    return as_if_trained(awake(NETWORKS[name](**options)))


def step(model, x):
    torch.manual_seed(1)
    maps = model(x)
    sum(m.square().mean() for m in maps).backward()
    grads = torch.cat([p.grad.flatten() for p in model.parameters() if p.requires_grad])
    return *maps, grads, torch.cat([buffer.flatten() for buffer in model.buffers()] + [grads[:1]])


@pytest.mark.parametrize(
    "name", ["layer1.1", "layer1.1.bn3", "layer2.0.bn1", "layer1.1.shift", "layer2.0.downsample"]
)
def test_hooks_see_what_they_see_on_the_plain_path(gpu_path, name):
    model, x, seen = build("multi"), torch.randn(2, 3, 32, 32), []
    model.get_submodule(name).register_forward_hook(lambda _, i, y: seen.append(y.clone()))
    model(x)
    count = len(seen)
    with plain():
        model(x)
    assert count and relative_error(seen[:count], seen[count:]) < 1e-5


@pytest.mark.parametrize("name", ["acnet", "multi"])
def test_tracers_and_transforms_get_standard_operators(name):
    model, x = build(name).requires_grad_(False), torch.randn(2, 3, 32, 32)
    traced = torch.jit.trace(model, x, check_trace=False)
    assert "PythonOp" not in str(traced.inlined_graph)
    assert relative_error(traced(x), model(x)) < 1e-5
    mapped = torch.func.vmap(lambda image: model(image[None])[-1][0])(x)
    assert relative_error([mapped], model(x)[-1:]) < 1e-5


@pytest.mark.parametrize("options", [{}, dict(deep_stem=True), dict(cifar_stem=True)], ids=str)
@pytest.mark.parametrize("name", ["acnet", "multi"])
def test_torchvision_gets_the_same_maps_from_the_children(name, options):
    model, x = build(name, **options), torch.randn(1, 3, 64, 64)
    body = BackboneWithFPN(model, dict(layer1="1", layer2="2"), [24, 48], 8).body
    assert relative_error(body(x).values(), model(x)) < 1e-4
    assert all(maps.is_contiguous() for maps in body(x).values())


@pytest.mark.parametrize("family", [PlainResNet, ShiftResNet])
def test_global_hooks_see_every_convolution(family):
    model, seen = family(50, base_channels=4).eval(), []
    with nn.modules.module.register_module_forward_hook(lambda m, *_: seen.append(m)):
        model(torch.randn(1, 3, 32, 32))
    assert [sum(isinstance(m, k) for m in seen) for k in (nn.Conv2d, nn.BatchNorm2d)] == [53, 53]


@pytest.mark.parametrize("frozen", [True, False])
@pytest.mark.parametrize("name", ["acnet", "pixel", "multi"])
def test_forward_mode_tangents_equal_finite_differences(name, frozen):
    model, (x, step) = build(name).requires_grad_(not frozen), torch.randn(2, 1, 3, 20, 20)
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(model(forward_ad.make_dual(x, step))[-1]).tangent
    ahead, behind = (model.double()(x.double() + e * step.double())[-1] for e in (1e-7, -1e-7))
    assert relative_error([tangent], [(ahead - behind) / 2e-7]) < 1e-3


@pytest.mark.parametrize(
    "options, hooked",
    [
        (dict(deep_stem=True), None),
        (dict(drop_path_rate=1e-9), None),
        (dict(norm_cfg=dict(type="GN", num_groups=2)), None),
        (dict(norm_cfg=dict(type="BN", momentum=None)), None),
        ({}, "bn1"),
        ({}, "layer1"),
        ({}, "layer1.0"),
    ],
    ids=str,
)
@torch.no_grad()
def test_every_norm_keeps_its_precision_on_a_large_image(options, hooked):
    model, x = (
        PlainResNet(50, base_channels=16, num_stages=1, **options),
        torch.randn(1, 3, 600, 800),
    )
    expected = copy.deepcopy(model).double()(x.double())
    if hooked:
        model.get_submodule(hooked).register_forward_hook(lambda *_: None)
    assert relative_error(model(x), expected) < 1e-5


@pytest.mark.parametrize("options", OPTIONS[:5])
@pytest.mark.parametrize("name", NETWORKS)
@torch.no_grad()
def test_switch_to_deploy_keeps_the_maps(name, options):
    model, x = build(name, **options), torch.randn(2, 3, 37, 50)
    expected = model(x)
    for _ in range(2):
        model.switch_to_deploy()
        assert relative_error(model(x), expected) < 1e-4
    if name in ("acnet", "no global", "multi", "single"):
        assert not any(isinstance(m, nn.BatchNorm2d | AdaptiveLayer) for m in model.modules())


@needs_compile
@pytest.mark.parametrize("name", ["acnet", "pixel", "position", "generalized", "multi"])
def test_one_graph_serves_changing_image_sizes(name):
    model, graphs = build(name).train(), []
    del model.layer1[1:], model.layer2[2:]
    twin = copy.deepcopy(model)
    torch.compiler.reset()
    backend = lambda graph, inputs: graphs.append(graph) or graph  # noqa: E731
    model.forward = torch.compile(model.forward, fullgraph=True, backend=backend)
    for size in [(64, 48), (80, 96), (65, 47), (99, 70), (72, 121), (50, 50)]:
        x = torch.randn(2, 3, *size)
        assert relative_error(step(model, x), step(twin, x)) < 2e-3
    assert len(graphs) == 2  # PyTorch takes the first size as fixed.
