"""Our backbones with the default of mmdet's ResNet: ``norm_eval=True``.

These are the classes that ``type="ACNetResNet"`` builds there. A pure-Python config imports them::

    from acshift_mm.integrations.mmdet import ACNetResNet, PlainResNet, ShiftResNet
"""

from mmdet.registry import MODELS

from .registries import register_backbones

register_backbones(MODELS, __name__)
