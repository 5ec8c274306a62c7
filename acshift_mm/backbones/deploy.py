"""Fold a trained network's constants into its convolutions."""

from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils import fuse_conv_bn_eval

from ..layers.adaptive import AdaptiveConv2d
from ..layers.same_padding import SameConv2d
from ..layers.shift import DepthwiseShift, Shift
from ..layers.shift_conv import ShiftConv2d
from ..layers.strided import NarrowConv2d


class FoldedConv2d(nn.Module):
    """ACNet's layer with constant degrees: one convolution, and a bias for each image."""

    def __init__(self, conv: nn.Conv2d, global_in: nn.Linear, global_out: nn.Linear) -> None:
        super().__init__()
        self.conv, self.global_in, self.global_out = conv, global_in, global_out

    def forward(self, x: Tensor) -> Tensor:
        bias = self.global_out(self.global_in(x.mean((2, 3))).relu_())
        return self.conv(x).add_(bias[:, :, None, None])


_TAKE_NORMS = (nn.Conv2d, NarrowConv2d, SameConv2d, ShiftConv2d, FoldedConv2d)


def _fold_degrees(layer: AdaptiveConv2d) -> nn.Module:
    degrees, conv = layer.degrees({}), deepcopy(layer.conv)
    kernel, bias = layer.folded(degrees)
    conv.weight, conv.bias = nn.Parameter(kernel), None if bias is None else nn.Parameter(bias)
    if "global" not in layer.branches:
        return conv
    layer.global_in.weight.div_(layer.input_scale)
    _scale(layer.global_out, degrees["global"] * layer.gain * layer.input_scale)
    return FoldedConv2d(conv, layer.global_in, layer.global_out)


def _scale(linear: nn.Linear, factors: Tensor) -> None:
    linear.weight.mul_(factors[:, None])
    linear.bias.mul_(factors)


def _fold_norm(layer: nn.Conv2d | FoldedConv2d, norm: _BatchNorm) -> nn.Module:
    if not isinstance(layer, FoldedConv2d):
        return fuse_conv_bn_eval(layer, norm)
    layer.conv = fuse_conv_bn_eval(layer.conv, norm)
    weight = 1 if norm.weight is None else norm.weight
    _scale(layer.global_out, weight * (norm.get_buffer("running_var") + norm.eps).rsqrt())
    return layer


@torch.no_grad()
def fold(module: nn.Module) -> None:
    """Fold batch norms and ACNet's constant degrees into the convolutions, in place. ``module`` is
    a ResNet in evaluation mode, which lists each norm after its convolution. A norm stays where it
    has no running statistics, or follows a layer whose degrees vary.
    """
    before = ""
    for name, child in list(module.named_children()):
        if type(child) is AdaptiveConv2d and child.folds:
            setattr(module, name, _fold_degrees(child).eval())
        elif isinstance(child, _BatchNorm) and child.track_running_stats:
            layer = getattr(module, before, None)
            if layer is not None and type(layer) in _TAKE_NORMS:
                setattr(module, before, _fold_norm(layer, child))
                setattr(module, name, nn.Identity())
        else:
            fold(child)
        before = name


def fold_for_runtimes(module: nn.Module) -> None:
    """Fold the backbone, and use the depthwise shifts that ONNX Runtime and OpenVINO run best."""
    fold(getattr(module, "backbone", module))
    for layer in module.modules():
        if type(layer) is Shift and layer.offsets:
            layer.__class__ = DepthwiseShift
