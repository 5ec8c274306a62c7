import copy

import pytest
import torch
import torchvision
from mmdet.models import FPN, ResNet
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from acshift_mm import ACNetResNet, PlainResNet, ShiftResNet, make_adaptive, swap_backbone
from acshift_mm.errors import InputError
from acshift_mm.layers.branches import AdaptiveLayer
from tests.helpers import as_if_trained, relative_error

EXACT = pytest.mark.parametrize("connection", ["dataset", "position", "pixel"])


@pytest.mark.parametrize(
    "family, arguments, count",
    [
        (ACNetResNet, dict(connection="position"), 29_378_601),
        (ACNetResNet, dict(connection="pixel"), 31_851_944),
        (ACNetResNet, dict(connection="generalized"), 19_904_072),
        (PlainResNet, dict(depth=60), 30_025_768),
    ],
)
def test_parameter_counts_with_an_imagenet_head(family, arguments, count):
    with torch.device("meta"):
        model = family(**arguments)
    assert sum(p.numel() for p in model.parameters()) + 2049 * 1000 == count


def multiply_adds(family, side=224, **arguments):
    """PyTorch's counter charges for convolutions and matrix products only."""
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        family(**arguments)(torch.empty(2, 3, side, side))
    return counter.get_total_flops() / 4


@pytest.mark.parametrize(
    "family, arguments, billions",
    [
        (PlainResNet, dict(depth=101), 7.80),
        (ShiftResNet, {}, 4.41),
        (ShiftResNet, dict(flatten=True), 7.72),
        (ShiftResNet, dict(depth=50), 2.45),
    ],
)
def test_multiply_adds(family, arguments, billions):
    assert multiply_adds(family, **arguments) + 2048e3 == pytest.approx(billions * 1e9, rel=0.01)


def test_cifar_networks_keep_the_papers_compute_ratios():
    cifar = dict(side=32, base_channels=16, cifar_stem=True)
    resnet = multiply_adds(PlainResNet, depth=101, **cifar)
    assert multiply_adds(ShiftResNet, **cifar) / resnet == pytest.approx(0.55, abs=0.015)
    assert multiply_adds(ShiftResNet, flatten=True, **cifar) / resnet == pytest.approx(1, abs=0.015)


def test_cifar_networks_equal_mmpretrains(monkeypatch):
    from mmpretrain.models.backbones.resnet import BasicBlock
    from mmpretrain.models.backbones.resnet_cifar import ResNet_CIFAR

    monkeypatch.setitem(ResNet_CIFAR.arch_settings, 32, (BasicBlock, (5, 5, 5)))
    shape = dict(num_stages=3, strides=(1, 2, 2), dilations=(1, 1, 1), out_indices=(0, 2))
    theirs = as_if_trained(ResNet_CIFAR(32, base_channels=4, stem_channels=4, **shape))
    ours, x = ACNetResNet(32, base_channels=4, cifar_stem=True, **shape), torch.randn(2, 3, 32, 32)
    assert not ours.load_state_dict(theirs.state_dict(), strict=False).unexpected_keys
    assert relative_error(ours.eval()(x), theirs(x)) < 1e-4
    assert sum(isinstance(module, AdaptiveLayer) for module in ours.modules()) == 30


@pytest.mark.parametrize("connection", ["position", "pixel"])
def test_the_exact_start_from_resnet_weights(connection, tmp_path):
    theirs, x = as_if_trained(ResNet(50, base_channels=4)), torch.randn(2, 3, 65, 47)
    torch.save(theirs.state_dict(), path := tmp_path / "resnet.pth")
    ours = ACNetResNet(50, connection, base_channels=4, pretrained=str(path))
    ours.init_weights()
    assert relative_error(ours.eval()(x), theirs(x)) < 1e-4


@pytest.mark.parametrize(
    "form", [dict(connection="generalized"), dict(branches=("self", "global"))], ids=str
)
def test_forms_without_a_3x3_refuse_resnet_weights_and_load_their_own(form, tmp_path):
    def started(source):
        torch.save(source.state_dict(), path := tmp_path / "start.pth")
        model = ACNetResNet(base_channels=4, pretrained=str(path), **form)
        model.init_weights()
        return model.eval()

    with pytest.raises(InputError, match="another network"):
        started(ResNet(50, base_channels=4))
    own, x = as_if_trained(ACNetResNet(base_channels=4, **form)), torch.randn(1, 3, 40, 40)
    assert relative_error(started(own)(x), own(x)) < 1e-5


@pytest.mark.parametrize("connection", ["position", "pixel", "generalized"])
def test_forms_train_under_autocast_and_channels_last(connection):
    model = ACNetResNet(50, connection, base_channels=4).to(memory_format=torch.channels_last)
    with torch.autocast("cpu", torch.bfloat16):
        y = model(torch.randn(2, 3, 65, 47))[-1]
    y.float().square().mean().backward()
    assert y.shape == (2, 128, 3, 2) and all(p.grad.isfinite().all() for p in model.parameters())


@pytest.mark.parametrize(
    "arguments, name",
    [
        (dict(connection="pixel", fixed_degrees=True), "fixed_degrees"),
        (dict(position_encoding=False), "position_encoding"),
        (dict(branches=("global",)), "branches"),
        (dict(branches=("near",)), "branches"),
    ],
)
def test_ablations_that_cannot_apply_are_refused(arguments, name):
    with pytest.raises(InputError, match=name):
        ACNetResNet(**arguments)


def odd_convolutions():
    return nn.Sequential(
        nn.Conv2d(3, 4, 3, stride=2),
        nn.Conv2d(4, 4, 3, padding="same", dilation=(1, 2), groups=2),
        nn.Conv2d(4, 2, 3, padding=2, padding_mode="reflect"),
    )


@EXACT
@pytest.mark.parametrize("build", [torchvision.models.resnet18, odd_convolutions])
def test_make_adaptive_keeps_outputs_and_learns(build, connection):
    plain, x = as_if_trained(build()), torch.randn(2, 3, 33, 40)
    model = make_adaptive(copy.deepcopy(plain), connection)
    assert relative_error([model(x)], [plain(x)]) < 1e-5
    assert not model.load_state_dict(plain.state_dict(), strict=False).unexpected_keys
    assert all(getattr(m, "kernel_size", None) != (3, 3) for m in model.modules())
    model(x).square().sum().backward()
    assert all(m.global_out.bias.grad.any() for m in model.modules() if hasattr(m, "global_out"))


def test_one_convolution_equals_separate_branches_at_any_padding():
    x = torch.randn(1, 3, 12, 13)
    for layer in make_adaptive(odd_convolutions()):
        layer.self_weight.data.normal_()
        if layer.conv.padding_mode == "zeros":
            torch.testing.assert_close(layer(x), AdaptiveLayer.forward(layer, x))
        x = layer(x)


def test_make_adaptive_on_an_fpn():
    neck, maps = FPN([2, 4], 4, 3), [torch.randn(1, 2, 8, 8), torch.randn(1, 4, 4, 4)]
    expected = neck(maps)
    assert relative_error(make_adaptive(neck)(maps), expected) < 1e-5
    with pytest.raises(InputError, match="no plain 3×3"):
        make_adaptive(neck)
    with pytest.raises(InputError, match="generalized"):
        make_adaptive(odd_convolutions(), "generalized")


def test_a_swap_keeps_weights_only_where_they_fit():
    def start(preset):
        return swap_backbone("retinanet_r50_fpn_1x_coco", preset).model.backbone.init_cfg

    assert start("acnet_pixel_r50") and start("acnet_no_global_r50")
    assert not start("acnet_generalized_r50") and not start("acnet_no_local_r50")
