"""ACNet's default layer as one autograd node, in 24 operators where autograd takes 46.

A GPU at a small batch waits for launches, not for arithmetic. With ``p = softmax(logits)``, ``s``
the input's scale and ``m`` each image's mean:

    y = conv(x, 3·p₁·W + centre tap of 3·p₀·gain·U) + 3·p₂·gain·(W₂·relu(W₁·m + s·b₁) + s·b₂)

Both Linears must be square, so that one product gives the gradients of both.
"""

from collections.abc import Sequence
from functools import cache
from itertools import compress
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from ..eager import is_eager, on_accelerator
from .broadcast import at_every_pixel, pixel_sum

aten = torch.ops.aten
# Folded kernels would add 5% to ResNet-50's training memory, most of it in the three largest.
# Those are folded again in the backward pass.
_MOST_TO_HOLD = 2**20
# Other backends lack some of these operators, and so does `meta` in early releases.
DEVICES = ("cpu", "cuda", "meta") if torch.__version__ >= "2.4" else ("cpu", "cuda")


class Geometry(NamedTuple):
    """The last arguments of ``F.conv2d``."""

    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    groups: int


class Weights(NamedTuple):
    """``AdaptiveConv2d``'s seven parameters and its two buffers."""

    local: Tensor
    own: Tensor
    logits: Tensor
    first: Tensor
    first_bias: Tensor
    second: Tensor
    second_bias: Tensor
    gain: Tensor
    input_scale: Tensor


@cache
def _zero(device: torch.device, dtype: torch.dtype) -> Tensor:
    return torch.zeros((), device=device, dtype=dtype)


def _times_degree(x: Tensor, share: Tensor, out: Tensor | None = None) -> Tensor:
    """Return ``x * 3 * share``, on a GPU in one operator, which is four times slower on a CPU."""
    if on_accelerator(x):
        return torch.addcmul(_zero(x.device, x.dtype), x, share, value=3, out=out)
    return torch.mul(x, 3 * share, out=out)


def _fold(w: Weights, shares: Tensor, units: Tensor) -> Tensor:
    kernel = _times_degree(w.local, shares[1])
    kernel[:, :, 1, 1].addcmul_(w.own, units[0, :, None])
    return kernel


def _row(x: Tensor) -> Tensor:
    """Return ``x`` as a view of one row, in the order of memory."""
    return (x if x.is_contiguous() else x.movedim(1, -1)).reshape(1, -1)


def _by_autograd(x: Tensor, geometry: Geometry, w: Weights) -> Tensor:
    """Compute the layer with standard operators, for gradients of gradients."""
    alpha, beta, gamma = 3 * w.logits.softmax(0)
    kernel = beta * w.local + F.pad((alpha * w.gain[:, None] * w.own)[:, :, None, None], (1,) * 4)
    x = x.to(kernel.dtype)
    hidden = F.linear(x.mean((2, 3)), w.first, w.input_scale * w.first_bias).relu()
    far = gamma * w.gain * F.linear(hidden, w.second, w.input_scale * w.second_bias)
    return F.conv2d(x, kernel, None, *geometry) + far[:, :, None, None]


def _forward(x: Tensor, geometry: Geometry, w: Weights) -> tuple[Tensor, tuple[Tensor, ...]]:
    """Return the output and tensors to save. Only the convolution is large enough to autocast."""
    with torch._C._DisableAutocast():
        shares = w.logits.softmax(0)
        units = _times_degree(w.gain, shares[:, None])
        kernel = _fold(w, shares, units)
        mean, hidden = inputs = w.first.new_empty(2, *x.shape[:2])
        biases = torch._foreach_mul([w.first_bias, w.second_bias], w.input_scale)
        if on_accelerator(x):
            torch.mean(x, (2, 3), dtype=mean.dtype, out=mean)
        else:
            torch.div(pixel_sum(x), x.shape[2] * x.shape[3], out=mean)
        torch.addmm(biases[0], mean, w.first.T, out=hidden).relu_()
        far = torch.addmm(biases[1], hidden, w.second.T)
    y = F.conv2d(x, kernel, None, *geometry)
    if on_accelerator(x):
        y.addcmul_(at_every_pixel(far, y), units[2].to(y.dtype)[:, None, None])
    else:
        y.add_(at_every_pixel(far * units[2], y))
    return y, (shares, units, inputs, far, kernel)


def _backward(
    grad: Tensor, x: Tensor, geometry: Geometry, w: Weights, held: Sequence[Tensor]
) -> tuple[Tensor | None, ...]:
    shares, units, inputs, far, *kernel = held
    folded = (kernel[0] if kernel else _fold(w, shares, units)).to(grad.dtype)
    shape, wanted = (*geometry[:3], False, (0, 0), geometry.groups), (x.requires_grad, True, False)
    grad_x, local, _ = aten.convolution_backward.default(
        grad, x.to(grad.dtype), folded, None, *shape, wanted
    )
    local = local.to(w.local.dtype)
    own = local[:, :, 1, 1] * units[0, :, None]
    same_layout = local.stride() == w.local.stride()
    local = _times_degree(local, shares[1], local if same_layout else torch.empty_like(w.local))

    # The gradients of the two Linears' outputs.
    outputs = torch.empty_like(inputs)
    of_hidden, of_far = outputs
    torch.mul(pixel_sum(grad), units[2], out=of_far)
    aten.threshold_backward.grad_input(of_far @ w.second, inputs[1], 0, grad_input=of_hidden)
    if grad_x is not None:
        of_mean = at_every_pixel(of_hidden @ w.first, grad_x)
        grad_x.add_(of_mean, alpha=1 / (x.shape[2] * x.shape[3]))
    outputs = outputs.transpose(1, 2)
    first, second = torch.bmm(outputs, inputs)
    first_bias, second_bias = torch.bmm(outputs, w.input_scale.expand(2, len(x), 1))[:, :, 0]

    # A branch is linear in its degree and in these factors, so factor·gradient is the gradient of
    # the degree's logarithm. The softmax then takes each share of their sum away.
    sums = torch.empty_like(shares)
    pairs = ((w.own, own), (w.local, local), (far, of_far))
    for (factor, gradient), total in zip(pairs, sums[:, None], strict=True):
        torch.mv(_row(factor), _row(gradient)[0], out=total)
    logits = torch.addmv(sums, shares[:, None].expand(3, 3), sums, alpha=-1)
    return grad_x, None, local, own, logits, first, first_bias, second, second_bias, None, None


class _FusedAdaptive(torch.autograd.Function):
    @staticmethod
    def forward(ctx: BackwardCFunction, x: Tensor, geometry: Geometry, *weights: Tensor) -> Tensor:
        y, held = _forward(x, geometry, Weights(*weights))
        vars(ctx)["geometry"] = geometry
        ctx.save_for_backward(
            x, *weights, *(held[:-1] if held[-1].numel() > _MOST_TO_HOLD else held)
        )
        return y

    @staticmethod
    def backward(ctx: BackwardCFunction, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, *saved = list(ctx.saved_tensors)
        geometry, needed, count = vars(ctx)["geometry"], ctx.needs_input_grad, len(Weights._fields)
        w = Weights(*saved[:count])
        with torch._C._DisableAutocast():
            if is_eager(grad) and torch._C._has_storage(grad) and not torch.is_grad_enabled():
                return _backward(grad, x, geometry, w, saved[count:])
            # Gradients that are batched, or that will be differentiated in turn. The aliases keep
            # out a path through `x` to the same weights.
            with torch.enable_grad():
                x, *aliases = (tensor.view_as(tensor) for tensor in (x, *w))
                y = _by_autograd(x, geometry, Weights(*aliases)).to(grad.dtype)
            leaves = compress((x, x, *aliases), needed)
            found = iter(
                torch.autograd.grad(y, [*leaves], grad, create_graph=torch.is_grad_enabled())
            )
            return tuple(next(found) if wanted else None for wanted in needed)


def fused_adaptive(x: Tensor, geometry: Geometry, weights: Weights) -> Tensor:
    return _FusedAdaptive.apply(x, geometry, *weights)
