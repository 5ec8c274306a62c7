import inspect

import pytest
import torch
from torchvision.ops import FrozenBatchNorm2d

from acshift_mm import ShiftResNet
from acshift_mm.backbones.family import PRESETS
from acshift_mm.errors import InputError
from acshift_mm.layers.branches import AdaptiveLayer
from tests.helpers import as_if_trained, relative_error, run_python

timm = pytest.importorskip("timm")


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    """timm's ResNet-18, and the arguments that start a model from its weights."""
    model = as_if_trained(timm.create_model("resnet18"))
    torch.save(model.state_dict(), path := tmp_path_factory.mktemp("timm") / "resnet.pth")
    return model, dict(pretrained=True, pretrained_cfg_overlay=dict(file=str(path)))


def test_every_preset_is_a_model_and_timms_own_stay():
    assert all(map(timm.is_model, PRESETS))
    assert timm.model_entrypoint("resnet50").__module__ == "timm.models.resnet"
    ours, theirs = map(timm.get_pretrained_cfg, ("acnet_r50", "resnet50"))
    assert (ours.hf_hub_id, ours.crop_pct) == ("timm/resnet50.a1_in1k", theirs.crop_pct)
    assert timm.list_models("shift*", pretrained=True) == []


def test_resnet_weights_give_resnets_logits(resnet):
    theirs, start = resnet
    ours, x = timm.create_model("acnet_r18", **start).eval(), torch.randn(2, 3, 64, 64)
    assert relative_error([ours(x)], [theirs(x)]) < 1e-5
    assert relative_error([ours.forward_features(x)], [theirs.forward_features(x)]) < 1e-5
    layer = ours.layer2[0].conv1
    assert isinstance(layer, AdaptiveLayer)
    torch.testing.assert_close(layer.gain, theirs.layer2[0].conv1.weight.flatten(1).norm(dim=1))
    ours.reset_classifier(7)
    assert ours(x).shape == (2, 7)


@pytest.mark.parametrize(
    "options", [dict(in_chans=1, num_classes=0), dict(features_only=True, out_indices=(0, 2, 4))]
)
def test_timms_options_give_what_they_give_with_resnet(options, resnet):
    names, x = ("acnet_r18", "resnet18"), torch.randn(2, options.get("in_chans", 3), 64, 64)
    ours, theirs = (timm.create_model(name, **resnet[1], **options).eval() for name in names)
    assert relative_error(ours(x), theirs(x)) < 1e-5


@pytest.mark.parametrize("norm", ["groupnorm", lambda width, **_: FrozenBatchNorm2d(width)])
def test_a_norm_layer_and_a_dtype_give_what_they_give_with_resnet(norm):
    options = dict(norm_layer=norm, device="cpu", dtype=torch.float64)
    ours, theirs = (timm.create_model(name, **options) for name in ("acnet_r18", "resnet18"))
    assert not ours.layer1[0].bn2.weight.any() and ours.layer1[0].bn1.weight.all()
    assert ours.layer1[0].conv2.input_norm is ours.layer1[0].bn1
    for name, tensor in theirs.state_dict().items():
        if name.endswith("bn2.weight"):
            tensor.fill_(0.5)
    assert not ours.load_state_dict(theirs.state_dict(), strict=False).unexpected_keys
    x = torch.randn(2, 3, 32, 32, dtype=torch.float64)
    assert relative_error([ours(x)], [theirs.double()(x)]) < 1e-9


def test_every_argument_of_timms_resnet_is_taken_at_its_default():
    parameters = inspect.signature(timm.models.ResNet).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    spelt = dict(act_layer="relu", channels=[64, 128, 256, 512], block_args={}, pruned=False)
    for arguments in (defaults, spelt):
        timm.create_model("acnet_r18", **arguments)


@pytest.mark.parametrize(
    "name, value",
    dict(
        layers=(1, 1, 1, 1),
        cardinality=32,
        stem_type="deep",
        avg_down=True,
        act_layer="gelu",
        aa_layer=torch.nn.AvgPool2d,
        drop_block_rate=0.1,
        block_args=dict(attn_layer="se"),
        img_size=224,
        scriptable=True,
        pruned=True,
    ).items(),
)
def test_an_argument_that_cannot_apply_is_named(name, value):
    with pytest.raises(InputError, match=f"acnet_r18 cannot apply {name}="):
        timm.create_model("acnet_r18", **{name: value})


def test_an_output_stride_dilates_as_timm_does():
    options = dict(features_only=True, output_stride=8)
    ours, theirs = (timm.create_model(name, **options) for name in ("acnet_r50", "resnet50"))
    ours.load_state_dict(as_if_trained(theirs).state_dict(), strict=False)
    maps = ours.eval()(x := torch.randn(1, 3, 32, 32))
    assert relative_error(maps, theirs(x)) < 1e-4
    described = zip(ours.feature_info.channels(), ours.feature_info.reduction(), strict=True)
    assert [(y.shape[1], 32 // y.shape[2]) for y in maps] == list(described)


def test_a_shift_network_needs_its_own_weights(resnet, tmp_path, capsys):
    with pytest.raises(InputError, match="acshift-mm distill --backbone shift4c_r50"):
        timm.create_model("shift4c_r50", pretrained=True)
    with pytest.raises(InputError, match="another network"):
        timm.create_model("shift4c_r50", **resnet[1])
    backbone = as_if_trained(ShiftResNet(50))
    torch.save(backbone.state_dict(), path := tmp_path / "shift.pth")
    start = dict(pretrained=True, pretrained_cfg_overlay=dict(file=str(path)))
    model, x = timm.create_model("shift4c_r50", **start).eval(), torch.randn(1, 3, 32, 32)
    assert relative_error([model.forward_features(x)], backbone(x)[-1:]) < 1e-5
    assert "fc is random" in capsys.readouterr().out
    with pytest.raises(InputError, match="neighborhood"):
        timm.create_model("shift8c_r50", **start)


def test_a_unet_trains_a_step():
    smp = pytest.importorskip("segmentation_models_pytorch")
    unet = smp.Unet("tu-acnet_r50", encoder_weights=None, classes=2)
    optimizer, x = torch.optim.SGD(unet.parameters(), 0.1), torch.randn(2, 3, 64, 64)
    for _ in range(2):  # Each block's last norm starts at zero.
        torch.nn.functional.cross_entropy(unet(x), (x[:, 0] > 0).long()).backward()
        optimizer.step()
    assert unet.encoder.model.layer3[0].conv2.self_weight.any()


WITHOUT_OPENMMLAB = """
import sys
sys.modules.update(mmdet=None, mmpretrain=None)
import timm, acshift_mm
print(type(timm.create_model("acnet_r18").layer1[0].conv1).__name__)
"""


def test_it_needs_neither_mmdet_nor_mmpretrain():
    assert run_python(WITHOUT_OPENMMLAB).split() == ["AdaptiveConv2d"]
