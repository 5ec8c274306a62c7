"""Our backbones with the default of mmdet's ResNet: ``norm_eval=True``.

These are the classes that ``type="ACNetResNet"`` builds there. A pure-Python config imports them::

    from acshift_mm.integrations.mmdet import ACNetResNet, PlainResNet, ShiftResNet
"""

from typing import Any

from mmdet.registry import MODELS

from ..backbones import acnet, resnet, shift
from .registries import register_backbones


@MODELS.register_module()
class ACNetResNet(acnet.ACNetResNet):
    def __init__(self, *args: Any, norm_eval: bool = True, **kwargs: Any) -> None:
        super().__init__(*args, norm_eval=norm_eval, **kwargs)


@MODELS.register_module()
class ShiftResNet(shift.ShiftResNet):
    def __init__(self, *args: Any, norm_eval: bool = True, **kwargs: Any) -> None:
        super().__init__(*args, norm_eval=norm_eval, **kwargs)


@MODELS.register_module()
class PlainResNet(resnet.PlainResNet):
    def __init__(self, *args: Any, norm_eval: bool = True, **kwargs: Any) -> None:
        super().__init__(*args, norm_eval=norm_eval, **kwargs)


register_backbones(MODELS)
