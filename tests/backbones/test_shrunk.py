import pytest
import torch
from mmcv.cnn import ConvModule
from mmdet.registry import MODELS
from mmengine.registry import init_default_scope
from torch import nn

from acshift_mm.backbones.deploy import fold
from acshift_mm.backbones.shrunk import replaceable, use_shifts
from acshift_mm.config.loading import load_config
from acshift_mm.errors import InputError
from acshift_mm.layers.shift_conv import ShiftConv2d
from tests.helpers import as_if_trained

SHIFTS = dict(type="ShiftConv2d", width=18)


def test_conv_cfg_takes_it_and_its_norm_folds():
    module = ConvModule(4, 6, 3, 2, 1, conv_cfg=SHIFTS, norm_cfg=dict(type="BN"))
    assert (module.conv.width, module.conv.bias, module.stride) == (18, None, (2, 2))
    net = as_if_trained(nn.Sequential(module.conv, module.bn), in_channels=4)
    expected = net(x := torch.randn(2, 4, 9, 9))
    fold(net)
    assert isinstance(net[1], nn.Identity)
    torch.testing.assert_close(net(x), expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    "arguments",
    [
        dict(kernel_size=1),
        dict(kernel_size=7, padding=3),
        dict(kernel_size=3),
        dict(kernel_size=3, padding=1, groups=2),
        dict(kernel_size=3, padding=1, stride=(1, 2)),
        dict(kernel_size=3, padding=1, dilation=2),
    ],
)
def test_other_convolutions_stay_plain(arguments):
    assert type(ConvModule(4, 4, conv_cfg=SHIFTS, **arguments).conv) is nn.Conv2d


def test_the_longer_name_counts_and_a_shared_layer_stays_shared():
    first, second, other = (nn.Conv2d(4, 4, 3, padding=1) for _ in range(3))
    net = nn.ModuleDict(dict(head=nn.Sequential(first, second, first), head2=other))
    use_shifts(net, {"head.1": 27, "head": 9})
    assert [layer.width for layer in net.head] == [9, 27, 9]
    assert net.head[0] is net.head[2] and net.head2 is other
    with pytest.raises(InputError, match="names neck, and the model has no 3×3"):
        use_shifts(net, dict(neck=9))


def test_the_shipped_detector_has_3x3s_in_its_backbone_alone():
    init_default_scope("mmdet")
    with torch.device("meta"):
        detector = MODELS.build(load_config("mask_rcnn_r50_shift_heads_fpn.py").model)
    assert type(detector).__name__ == "MaskRCNN"
    assert {name.partition(".")[0] for name in replaceable(detector)} == {"backbone"}
    assert sum(isinstance(layer, ShiftConv2d) for layer in detector.modules()) == 4 + 1 + 4
