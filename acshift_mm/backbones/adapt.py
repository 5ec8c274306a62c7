"""Turn the 3×3 convolutions of a network into adaptively connected layers."""

from dataclasses import dataclass
from typing import Any

from mmengine.registry import MODELS
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..layers.adaptive import AdaptiveConv2d
from .arguments import choice


def _norm_before(parent: nn.Module, name: str) -> nn.Module | None:
    """The last norm that ``parent`` lists before its child ``name``."""
    norm = None
    for other, child in parent.named_children():
        if other == name:
            break
        if isinstance(child, _BatchNorm | nn.GroupNorm):
            norm = child
    return norm


@dataclass(frozen=True)
class Connection:
    """A form of ACNet's layer."""

    connection: str = "dataset"

    def __post_init__(self) -> None:
        choice("connection", self.connection, ("dataset",))

    def adapt(self, parent: nn.Module, name: str) -> None:
        conv: Any = parent.get_submodule(name)
        layer = AdaptiveConv2d(conv, _norm_before(parent, name))
        layer.to(conv.weight).train(conv.training)
        setattr(parent, name, layer if conv.weight.requires_grad else layer.requires_grad_(False))

    def adapt_stages(self, resnet: Any) -> None:
        resnet.connection = self.connection
        for stage in resnet.res_layers:
            for block in getattr(resnet, stage):
                self.adapt(block, "conv2")


def AdaptiveBackbone(base: str, connection: str = "dataset", **arguments: Any) -> nn.Module:
    """ACNet over a library's own ResNet or ResNeXt, with its groups, DCN and plugins.

    Args:
        base: The backbone's type in the registry, such as ``"mmdet.ResNeXt"``.
        connection: As for ``ACNetResNet``. A deformable convolution becomes the local branch.
        **arguments: The arguments of ``base``.
    """
    form = Connection(connection)
    resnet = MODELS.build(dict(arguments, type=base))
    form.adapt_stages(resnet)
    return resnet
