"""Our backbones with the default of mmpretrain's ResNet: the last feature map alone.

These are the classes that ``type="ACNetResNet"`` builds there. A pure-Python config imports them::

    from acshift_mm.integrations.mmpretrain import ACNetResNet, PlainResNet, ShiftResNet
"""

from mmpretrain.registry import MODELS

from .registries import register_backbones

register_backbones(MODELS, __name__)
