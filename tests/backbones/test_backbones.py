import pytest
import torch
import torch.nn.functional as F
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from mmdet.models import ResNet
from mmengine.registry import DefaultScope

from acshift_mm import ACNetResNet, ShiftResNet
from acshift_mm.backbones.presets import build_backbone, preset
from acshift_mm.backbones.skeleton import ResNetSkeleton
from acshift_mm.errors import InputError
from tests.helpers import as_if_trained, relative_error
from tests.layers.test_shift import OFFSETS, literal_shift

FAMILIES = pytest.mark.parametrize("family", [ACNetResNet, ShiftResNet])
ARGUMENTS = [
    {},
    dict(out_indices=(1, 3), frozen_stages=2, norm_eval=True),
    dict(num_stages=3, strides=(1, 2, 2), dilations=(1, 1, 1), out_indices=(2,)),
    dict(strides=(1, 2, 2, 1), dilations=(1, 1, 1, 2), style="caffe"),
    dict(deep_stem=True, avg_down=True, frozen_stages=0),
    dict(norm_cfg=dict(type="GN", num_groups=2), with_cp=True),
    dict(norm_cfg=dict(type="BN", requires_grad=False), stem_channels=6),
]


def tiny(family, **arguments):
    return family(**{"depth": 50, "base_channels": 4, "norm_eval": False, **arguments})


@pytest.mark.parametrize(
    "family, arguments, count",
    [
        (ResNetSkeleton, dict(depth=101), 44_549_160),
        (ACNetResNet, {}, 29_337_048),
        (ShiftResNet, {}, 25_576_488),
        (ShiftResNet, dict(depth=50), 15_497_256),
        (ShiftResNet, dict(flatten=True), 40_831_272),
    ],
)
def test_parameter_counts_with_an_imagenet_head(family, arguments, count):
    with torch.device("meta"):
        model = family(**arguments)
    assert sum(p.numel() for p in model.parameters()) + 2049 * 1000 == count


@pytest.mark.parametrize("arguments", ARGUMENTS)
@pytest.mark.parametrize("family", [ResNetSkeleton, ACNetResNet])
def test_equals_mmdets_resnet(family, arguments):
    theirs, ours = as_if_trained(tiny(ResNet, **arguments)), tiny(family, **arguments)
    assert not ours.load_state_dict(theirs.state_dict(), strict=False).unexpected_keys
    x = torch.randn(2, 3, 65, 47)
    assert relative_error(ours.eval()(x), theirs(x)) < 1e-4
    ours.train(), theirs.train()
    for name, parameter in theirs.named_parameters():
        assert ours.get_parameter(name).requires_grad == parameter.requires_grad, name
    for name, module in theirs.named_modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            assert ours.get_submodule(name).training == module.training, name


@pytest.mark.parametrize("depth", [18, 34])
@pytest.mark.parametrize("name", ["resnet{}", "acnet_r{}"])
def test_the_shallow_presets_equal_torchvisions(name, depth, tmp_path):
    theirs, x = (
        as_if_trained(torchvision.models.get_model(f"resnet{depth}")),
        torch.randn(1, 3, 65, 47),
    )
    torch.save(theirs.state_dict(), tmp_path / "tv.pth")
    ours = build_backbone(preset(name.format(depth)) | dict(pretrained=str(tmp_path / "tv.pth")))
    ours.init_weights()
    expected = torch.nn.Sequential(*list(theirs.children())[:-2])(x)
    assert relative_error(ours.eval()(x)[-1:], [expected]) < 1e-4


def test_a_shift_network_has_no_basic_blocks():
    with pytest.raises(InputError, match="depth=18"):
        tiny(ShiftResNet, depth=18)


@given(st.sampled_from(ARGUMENTS), st.integers(1, 70), st.integers(1, 70))
def test_shift_maps_have_resnets_sizes(arguments, height, width):
    x = torch.randn(2, 3, height, width)
    ours, theirs = (tiny(f, **arguments).requires_grad_(False) for f in (ShiftResNet, ResNet))
    ours.eval(), theirs.eval()
    assert [y.shape for y in ours(x)] == [y.shape for y in theirs(x)]


@pytest.mark.parametrize("neighborhood", OFFSETS)
@pytest.mark.parametrize("multi", [True, False])
def test_shift_block_follows_the_paper(neighborhood, multi):
    model = tiny(ShiftResNet, neighborhood=neighborhood, multi_shift=multi, base_channels=5)
    block, x = as_if_trained(model).layer2[0], torch.randn(1, 20, 4, 6)

    def outer(y):
        return literal_shift(y, neighborhood) if multi else y

    a = F.avg_pool2d(block.bn1(block.conv1(outer(x))).relu(), 2)
    b = (block.bn2(block.conv2(literal_shift(a, neighborhood))) + multi * a).relu()
    shortcut = block.downsample[1](block.downsample[0](F.avg_pool2d(x, 2)))
    torch.testing.assert_close(block(x), (block.bn3(block.conv3(outer(b))) + shortcut).relu())


@FAMILIES
def test_checkpointing_keeps_gradients_after_frozen_stages(family):
    x, grads = torch.randn(2, 3, 40, 40), []
    for with_cp in (False, True):
        torch.manual_seed(0)
        model = tiny(family, with_cp=with_cp, frozen_stages=1, norm_eval=True).train()
        model(x)[-1].sum().backward()
        grads.append([p.grad for p in model.parameters() if p.requires_grad])
    assert all(grad is not None for grad in grads[1])
    torch.testing.assert_close(*grads)


@FAMILIES
def test_channels_last_and_autocast(family):
    model, x = as_if_trained(tiny(family, num_stages=2)), torch.randn(2, 3, 33, 33)
    expected = model(x)
    x = x.contiguous(memory_format=torch.channels_last)
    maps = model.to(memory_format=torch.channels_last)(x)
    assert relative_error(maps, expected) < 1e-4
    assert maps[-1].is_contiguous(memory_format=torch.channels_last)
    with torch.autocast("cpu", torch.bfloat16):
        maps = model(x)
    assert maps[-1].dtype == torch.bfloat16 and relative_error(maps, expected) < 0.1
    maps[-1].sum().backward()
    assert model.conv1.weight.grad.isfinite().all()


@FAMILIES
def test_sync_norms_and_zero_residuals(family):
    model = tiny(family, norm_cfg=dict(type="SyncBN"))
    model.init_weights()
    assert isinstance(model.bn1, torch.nn.SyncBatchNorm) and not model.layer2[1].bn3.weight.any()
    model = tiny(family, zero_init_residual=False)
    model.init_weights()
    assert model.layer2[1].bn3.weight.all()


@FAMILIES
@pytest.mark.parametrize(
    "name, value",
    [
        ("dcn", dict(type="DCN")),
        ("plugins", [dict(cfg=dict(type="ContextBlock"))]),
        ("groups", 32),
        ("depth", 19),
        ("style", "keras"),
        ("strides", (1, 2)),
        ("out_indices", (4,)),
    ],
)
def test_arguments_that_cannot_apply_are_refused_by_name(family, name, value):
    with pytest.raises(InputError, match=name):
        tiny(family, **{name: value})


def test_frozen_norms_over_random_weights_are_refused():
    model = tiny(ShiftResNet, norm_eval=True)
    model.init_weights()
    with pytest.raises(InputError, match="norm_eval=True but no starting weights"):
        model.train()(torch.randn(2, 3, 32, 32))


@pytest.mark.parametrize("name", ["ACNetResNet", "ShiftResNet"])
@pytest.mark.parametrize("scope, frozen, maps", [("mmdet", True, 4), ("mmpretrain", False, 1)])
def test_each_registry_gives_its_own_defaults(name, scope, frozen, maps):
    registry = pytest.importorskip(f"{scope}.registry").MODELS
    for kind in (name, f"{scope}.{name}"):
        with DefaultScope.overwrite_default_scope(scope):
            model = registry.build(dict(type=kind, depth=50, base_channels=4))
        assert (model.norm_eval, len(model.eval()(torch.zeros(1, 3, 32, 32)))) == (frozen, maps)
