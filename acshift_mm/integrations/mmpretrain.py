"""Our backbones with the default of mmpretrain's ResNet: the last feature map alone.

These are the classes that ``type="ACNetResNet"`` builds there. A pure-Python config imports them::

    from acshift_mm.integrations.mmpretrain import ACNetResNet, PlainResNet, ShiftResNet
"""

from collections.abc import Sequence
from typing import Any

from mmpretrain.registry import MODELS

from ..backbones import acnet, resnet, shift
from .registries import register_backbones


@MODELS.register_module()
class ACNetResNet(acnet.ACNetResNet):
    def __init__(self, *args: Any, out_indices: Sequence[int] = (-1,), **kwargs: Any) -> None:
        super().__init__(*args, out_indices=out_indices, **kwargs)


@MODELS.register_module()
class ShiftResNet(shift.ShiftResNet):
    def __init__(self, *args: Any, out_indices: Sequence[int] = (-1,), **kwargs: Any) -> None:
        super().__init__(*args, out_indices=out_indices, **kwargs)


@MODELS.register_module()
class PlainResNet(resnet.PlainResNet):
    def __init__(self, *args: Any, out_indices: Sequence[int] = (-1,), **kwargs: Any) -> None:
        super().__init__(*args, out_indices=out_indices, **kwargs)


register_backbones(MODELS)
