"""Turn the 3×3 convolutions of a network into adaptively connected layers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..errors import InputError
from ..layers.adaptive import AdaptiveConv2d, is_plain
from ..layers.branches import BRANCHES, AdaptiveLayer
from ..layers.generalized import GeneralizedConv2d
from ..layers.local_degrees import PixelConv2d, PositionConv2d
from .arguments import choice

Module = TypeVar("Module", bound=nn.Module)
# The position form's logits, where the size of a layer's maps is not known.
_ANY_SIZE = (7, 7)


def _norm_before(parent: nn.Module, name: str) -> nn.Module | None:
    norm = None
    for other, child in parent.named_children():
        if other == name:
            break
        if isinstance(child, _BatchNorm | nn.GroupNorm):
            norm = child
    return norm


def _spatial_children(parent: nn.Module) -> list[str]:
    """Name the plain and deformable 3×3 children. Other kinds may rescale their weights."""
    wide = [(n, c) for n, c in parent.named_children() if getattr(c, "kernel_size", None) == (3, 3)]
    return [name for name, child in wide if is_plain(child) or hasattr(child, "conv_offset")]


@dataclass(frozen=True)
class Form:
    """A form of ACNet's layer. ``ACNetResNet`` describes the fields."""

    connection: str = "dataset"
    branches: Sequence[str] = BRANCHES
    fixed_degrees: bool = False
    position_encoding: bool = True
    image_size: int | Sequence[int] = 224

    def __post_init__(self) -> None:
        applicable = {
            "dataset": ("branches", "fixed_degrees"),
            "position": ("branches", "image_size"),
            "pixel": (),
            "generalized": ("branches", "fixed_degrees", "position_encoding"),
        }
        choice("connection", self.connection, applicable)
        named = {choice("branches", branch, BRANCHES) for branch in self.branches}
        if named <= {"global"}:
            raise InputError(f"branches={self.branches} needs 'self' or 'local'.")
        object.__setattr__(self, "branches", tuple(b for b in BRANCHES if b in named))
        for field in fields(self)[1:]:
            value = getattr(self, field.name)
            if value != field.default and field.name not in applicable[self.connection]:
                raise InputError(
                    f"connection={self.connection!r} cannot apply {field.name}={value!r}."
                )

    @property
    def keeps_outputs(self) -> bool:
        return self.connection != "generalized" and "local" in self.branches

    def _layer(self, conv: Any, norm: nn.Module | None, size: Sequence[int]) -> AdaptiveLayer:
        if self.connection == "dataset":
            return AdaptiveConv2d(conv, norm, self.branches, self.fixed_degrees)
        if self.connection == "position":
            return PositionConv2d(conv, norm, self.branches, size)
        if self.connection == "pixel":
            return PixelConv2d(conv, norm)
        shape = (conv.in_channels, conv.out_channels, conv.stride[0], conv.dilation[0])
        return GeneralizedConv2d(*shape, self.branches, self.fixed_degrees, self.position_encoding)

    def adapt(self, parent: nn.Module, name: str, size: Sequence[int] = _ANY_SIZE) -> None:
        conv: Any = parent.get_submodule(name)
        layer = self._layer(conv, _norm_before(parent, name), size)
        layer.to(conv.weight.device, conv.weight.dtype).train(conv.training)
        setattr(parent, name, layer if conv.weight.requires_grad else layer.requires_grad_(False))

    def adapt_stages(self, resnet: Any) -> None:
        resnet.connection, resnet.branches = self.connection, self.branches
        image = (self.image_size,) * 2 if isinstance(self.image_size, int) else self.image_size
        stride = 1 if getattr(resnet, "cifar_stem", False) else 4
        for block in (block for stage in resnet.res_layers for block in getattr(resnet, stage)):
            stride *= block.conv1.stride[0] * block.conv2.stride[0]
            for name in _spatial_children(block):
                self.adapt(block, name, [math.ceil(side / stride) for side in image])


FORM_ARGS = tuple(field.name for field in fields(Form))


def _refuse_lossy(form: Form, what: str) -> None:
    if not form.keeps_outputs:
        raise InputError(
            f"{what} keeps each convolution as the local branch, which connection="
            f"{form.connection!r} with branches={form.branches} does not have."
        )


def make_adaptive(module: Module, connection: str = "dataset", **ablations: Any) -> Module:
    """Make the 3×3 convolutions inside ``module`` adaptive, in place and with unchanged outputs.

    Parameters keep their names, so the plain network's checkpoints still load with
    ``strict=False``. Call this after initialising weights, and before building an optimiser.

    Args:
        module: Any network or part of one, such as an FPN.
        connection: ``"dataset"``, ``"pixel"``, or ``"position"`` with 7×7 logits.
        **ablations: ``branches`` and ``fixed_degrees``, as for ``ACNetResNet``.

    Example:
        >>> model, x = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3)), torch.randn(1, 3, 9, 9)
        >>> before = model(x)
        >>> torch.allclose(make_adaptive(model)(x), before, atol=1e-6)
        True
    """
    form = Form(connection, **ablations)
    _refuse_lossy(form, "make_adaptive")
    parents = [parent for parent in module.modules() if not hasattr(parent, "conv_offset")]
    found = [(parent, name) for parent in parents for name in _spatial_children(parent)]
    if not found:
        raise InputError(f"This {type(module).__name__} holds no plain 3×3 convolution.")
    for parent, name in found:
        form.adapt(parent, name)
    return module


def _build(base: str, arguments: Mapping[str, object]) -> nn.Module:
    from mmengine.registry import MODELS  # Importing mmengine imports this file.

    return MODELS.build(dict(arguments, type=base))


# This and the next are factories, named as the types that configs give.
def AdaptiveBackbone(base: str, connection: str = "dataset", **arguments: Any) -> nn.Module:
    """Build ACNet over a library's own ResNet or ResNeXt, with its groups, DCN and plugins.

    The result is an instance of ``base``, so that the library treats it as its own.

    Args:
        base: The backbone's type in the registry, such as ``"mmdet.ResNeXt"``.
        connection: As for ``ACNetResNet``. A deformable convolution becomes the local branch.
        **arguments: ``ACNetResNet``'s choices for its layer, and the arguments of ``base``.

    Example:
        >>> backbone = AdaptiveBackbone("mmdet.ResNeXt", depth=50, groups=32, base_width=4)
        >>> type(backbone.layer1[0].conv2).__name__
        'AdaptiveConv2d'
    """
    form = Form(connection, **{key: arguments.pop(key) for key in FORM_ARGS if key in arguments})
    _refuse_lossy(form, "A backbone with groups, DCN or plugins")
    form.adapt_stages(resnet := _build(base, arguments))
    return resnet


def AdaptiveCNN(base: str, connection: str = "dataset", **arguments: object) -> nn.Module:
    """Build any convolutional backbone with adaptive 3×3s. Its own checkpoints still fit.

    The result is an instance of ``base``, so that the library treats it as its own.

    Args:
        base: The backbone's type in the registry, such as ``"mmdet.CSPNeXt"``.
        connection: As for ``make_adaptive``.
        **arguments: Those of ``base``.

    Example:
        >>> backbone = AdaptiveCNN("mmdet.CSPNeXt", deepen_factor=0.167, widen_factor=0.375)
        >>> type(backbone.stage2[0].conv).__name__
        'AdaptiveConv2d'
    """
    return make_adaptive(_build(base, arguments), connection)
