"""ACNet's layer with three importance degrees for the whole data set (Equations 1 and 2)."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..eager import fx_leaf, has_global_hooks, is_eager, is_hooked
from .branches import BRANCHES, AdaptiveLayer
from .broadcast import at_every_pixel, pixel_sum
from .fused_adaptive import DEVICES, Geometry, Weights, fused_adaptive
from .same_padding import SameConv2d
from .strided import strided_pointwise


def is_plain(conv: nn.Module) -> bool:
    return type(conv).forward is nn.Conv2d.forward


class AdaptiveConv2d(AdaptiveLayer):
    """ACNet's layer in place of the 3×3 convolution ``conv``, which becomes the local branch.

    The layer takes over ``conv``'s parameters under their own names. ``(α, β, γ)`` is three times
    the softmax of ``logits``, and the two new branches start at zero, so a fresh layer equals
    ``conv``. Loading a plain convolution's weights restores that state, whichever loader is used.

    The norms around a convolution hide its scale, which differs a hundredfold between published
    checkpoints. So the new branches work in units taken from the weights they join: ``gain``, the
    length of each 3×3 filter, and ``input_scale``, the spread that ``input_norm`` gives the input.
    Both are constants that could be multiplied into the branches' weights.

    This is not an ``nn.Conv2d``, so that tools which fold norms into those leave it alone.
    """

    conv: Any
    input_norm: nn.Module | None
    gain: Tensor
    input_scale: Tensor

    def __init__(
        self,
        conv: Any,
        input_norm: nn.Module | None = None,
        branches: Sequence[str] = BRANCHES,
        fixed_degrees: bool = False,
    ) -> None:
        super().__init__(branches)
        # Not as submodules, which would list their tensors twice.
        vars(self).update(conv=conv, input_norm=input_norm)
        self.in_channels, self.out_channels = conv.in_channels, conv.out_channels
        if "local" in self.branches:
            self.weight, self.bias = conv.weight, getattr(conv, "bias", None)
            for name, child in conv.named_children():
                self.add_module(name, child)
        if "self" in self.branches:
            self.self_weight = nn.Parameter(torch.empty(conv.weight.shape[:2]))
        if "global" in self.branches:
            self.global_in = nn.Linear(self.in_channels, self.out_channels)
            self.global_out = nn.Linear(self.out_channels, self.out_channels)
        self.logits = None if fixed_degrees else nn.Parameter(torch.empty(len(self.branches)))
        self.register_buffer("gain", torch.empty(self.out_channels))
        self.register_buffer("input_scale", torch.empty(()))
        self.restart()

    def set_input_norm(self, norm: nn.Module | None) -> None:
        vars(self)["input_norm"] = norm

    @torch.no_grad()
    def restart(self) -> None:
        """Switch the new branches off, and give them the units of the 3×3's weights."""
        for name, parameter in self.named_parameters():
            if name.startswith(("self_weight", "logits", "global_out")):
                parameter.zero_()
        if "local" not in self.branches:
            self.self_weight.normal_(std=self.self_weight.shape[1] ** -0.5)
        self.gain.copy_(self.conv.weight.float().flatten(1).norm(dim=1))
        affine = self.input_norm.parameters() if self.input_norm else ()
        power = sum((p.float().square().mean() for p in affine), torch.zeros(()))
        self.input_scale.copy_(torch.where(power > 0, power.sqrt(), 1.0))

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        super()._load_from_state_dict(state, prefix, *rest)
        if "local" in self.branches:
            self.conv.weight, self.conv.bias = self.weight, self.bias  # After assign=True.
            if f"{prefix}weight" in state and f"{prefix}gain" not in state:
                self.restart()

    def _self(self, x: Tensor, degree: Tensor | None = None) -> Tensor:
        """Compute the self branch, a 1×1 convolution of the pixel under the 3×3's centre tap."""
        conv = self.conv
        if is_plain(conv):
            rows, columns = conv.dilation
            reach = (columns, columns, rows, rows)
            pads = zip(conv._reversed_padding_repeated_twice, reach, strict=True)
            margins = [pad - step for pad, step in pads]
            x = F.pad(x, margins) if any(margins) else x
        gain = self.gain if degree is None else degree * self.gain
        kernel = (gain[:, None] * self.self_weight)[:, :, None, None]
        return strided_pointwise(x, kernel, None, conv.stride, conv.groups)

    def _local(self, x: Tensor) -> Tensor:
        conv = self.conv
        takes_weights = is_plain(conv) or isinstance(conv, SameConv2d)
        return conv._conv_forward(x, self.weight, self.bias) if takes_weights else conv(x)

    def _per_image(self, x: Tensor) -> Tensor:
        """Compute the global branch's ``(N, C)`` values, which all pixels of an image share."""
        # The gradient of a sum is a view, where that of a mean would fill a whole map.
        mean = (pixel_sum(x) / (x.shape[2] * x.shape[3])).to(x.dtype)
        hidden = F.relu(self.global_in(mean / self.input_scale))
        return self.global_out(hidden) * (self.gain * self.input_scale)

    def _global(self, x: Tensor) -> Tensor:
        return self._per_image(x)[:, :, None, None]

    def outputs(self, x: Tensor, *more: Any) -> dict[str, Tensor]:
        return {branch: getattr(self, f"_{branch}")(x) for branch in self.branches}

    def degrees(self, outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        if self.logits is None:
            return dict.fromkeys(self.branches, self.input_scale.new_ones(()))
        return dict(zip(self.branches, len(self.branches) * self.logits.softmax(0), strict=True))

    def folded(self, degrees: dict[str, Tensor]) -> tuple[Tensor, Tensor | None]:
        """Return the 3×3 kernel and the bias that give the self and the local branch at once."""
        bias = None if self.bias is None else degrees["local"] * self.bias
        kernel = degrees["local"] * self.weight
        if "self" in self.branches:  # A 1×1 convolution is the centre tap of a 3×3 one.
            kernel[:, :, 1, 1] += (degrees["self"] * self.gain)[:, None] * self.self_weight
        return kernel, bias

    @property
    def folds(self) -> bool:
        return "local" in self.branches and is_plain(self.conv)

    def _fusable_weights(self) -> Weights | None:
        """Return weights to fuse, or None. That needs three branches, a square and no bias."""
        conv = self.conv
        if self.branches != BRANCHES or self.bias is not None:
            return None
        square, zeros = self.in_channels == self.out_channels, conv.padding_mode == "zeros"
        if not (square and zeros) or isinstance(conv.padding, str) or has_global_hooks():
            return None
        first, second = linears = self.global_in, self.global_out
        if any(type(linear) is not nn.Linear or is_hooked(linear) for linear in linears):
            return None
        logits = self.gain.new_zeros(len(BRANCHES)) if self.logits is None else self.logits
        far = first.weight, first.bias, second.weight, second.bias
        return Weights(self.weight, self.self_weight, logits, *far, self.gain, self.input_scale)

    @fx_leaf
    def forward(self, x: Tensor, *more: Any) -> Tensor:
        if "local" in self.branches and not self.folds:
            return super().forward(x)
        conv = self.conv
        if is_eager(x) and x.device.type in DEVICES and (weights := self._fusable_weights()):
            geometry = Geometry(conv.stride, conv.padding, conv.dilation, conv.groups)
            return fused_adaptive(x, geometry, weights)
        degrees = self.degrees({})
        if "local" in self.branches:
            y = conv._conv_forward(x, *self.folded(degrees))
        else:
            y = self._self(x, degrees["self"])
        if "global" in self.branches:
            y = y.add_(at_every_pixel(degrees["global"] * self._per_image(x), y))
        return y

    def extra_repr(self) -> str:
        return f"{type(self.conv).__name__}({self.conv.extra_repr()}), branches={self.branches}"


Spatial = nn.Conv2d | AdaptiveConv2d


def convolution_of(layer: Spatial) -> nn.Conv2d:
    return layer.conv if isinstance(layer, AdaptiveConv2d) else layer
