"""Our backbones and layers in mmengine's root registry, where any OpenMMLab library finds them."""

from mmengine.registry import MODELS

from ..backbones.adapt import AdaptiveCNN
from ..backbones.channel_adapter import ChannelAdapter
from ..backbones.shrunk import PrunedDetector, ShiftDetector, shift_or_conv
from .registries import register_backbones

register_backbones(MODELS)
MODELS.register_module("ShiftConv2d", module=shift_or_conv)
for kind in (ShiftDetector, PrunedDetector, AdaptiveCNN, ChannelAdapter):
    MODELS.register_module(module=kind)
