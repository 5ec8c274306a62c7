"""The adaptively connected layer of ACNet (Wang, Wang, Lin, CVPR 2019, arXiv:1904.03579)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

BRANCHES = ("self", "local", "global")


class AdaptiveConv2d(nn.Module):
    """``y = α·self(x) + β·local(x) + γ·global(x)``, in place of a 3×3 convolution.

    ``(α, β, γ)`` is three times the softmax of ``logits``, and the two new branches start at zero,
    so a fresh layer equals its 3×3 convolution, whose kernel is ``weight``.

    The norms around a convolution hide its scale, which differs a hundredfold between published
    checkpoints. So the new branches work in units taken from the weights they join: ``gain``, the
    length of each 3×3 filter, and ``input_scale``, the spread of the layer's input. Both are
    constants that could be multiplied into the branches' weights.

    This is not an ``nn.Conv2d``, so that tools which fold norms into those leave it alone.
    """

    gain: Tensor
    input_scale: Tensor

    def __init__(self, in_channels: int, out_channels: int, stride: int = 1, dilation: int = 1):
        super().__init__()
        self.stride, self.dilation = stride, dilation
        self.weight = nn.Parameter(torch.empty(out_channels, in_channels, 3, 3))
        self.self_weight = nn.Parameter(torch.empty(out_channels, in_channels))
        self.global_in = nn.Linear(in_channels, out_channels)
        self.global_out = nn.Linear(out_channels, out_channels)
        self.logits = nn.Parameter(torch.empty(len(BRANCHES)))
        self.register_buffer("gain", torch.empty(out_channels))
        self.register_buffer("input_scale", torch.empty(()))
        nn.init.kaiming_normal_(self.weight, mode="fan_out", nonlinearity="relu")
        self.restart(self.weight)

    @torch.no_grad()
    def restart(self, kernel: Tensor, input_scale: float = 1.0) -> None:
        """Switch the new branches off, and give them the units of the 3×3 ``kernel``."""
        for zero in (self.self_weight, self.logits, *self.global_out.parameters()):
            zero.zero_()
        self.gain.copy_(kernel.float().flatten(1).norm(dim=1))
        self.input_scale.fill_(input_scale)

    def degrees(self) -> Tensor:
        return len(BRANCHES) * self.logits.softmax(0)

    def _global(self, x: Tensor) -> Tensor:
        hidden = F.relu(self.global_in(x.mean((2, 3)) / self.input_scale))
        return (self.global_out(hidden) * (self.gain * self.input_scale))[:, :, None, None]

    def _convolve(self, x: Tensor, kernel: Tensor) -> Tensor:
        return F.conv2d(x, kernel, None, self.stride, self.dilation, self.dilation)

    def forward(self, x: Tensor) -> Tensor:
        alpha, beta, gamma = self.degrees().unbind()
        # A 1×1 convolution is the centre tap of a 3×3 one, so self and local run as one.
        kernel = beta * self.weight
        kernel[:, :, 1, 1] += (alpha * self.gain)[:, None] * self.self_weight
        y = self._convolve(x, kernel)
        return y.add_((gamma * self._global(x)).to(y.dtype))

    @torch.no_grad()
    def shares(self, x: Tensor) -> Tensor:
        """Each branch's root mean square on ``x``, as a fraction of the three's sum."""
        self_kernel = (self.gain[:, None] * self.self_weight)[:, :, None, None]
        outputs = (
            F.conv2d(x, self_kernel, stride=self.stride),
            self._convolve(x, self.weight),
            self._global(x),
        )
        sizes = torch.stack([y.float().square().mean().sqrt() for y in outputs]) * self.degrees()
        return F.normalize(sizes, p=1, dim=0)

    def extra_repr(self) -> str:
        out_channels, in_channels = self.weight.shape[:2]
        return f"{in_channels}, {out_channels}, stride={self.stride}, dilation={self.dilation}"
