"""Time plain PyTorch forms of the 4C shift, forward and backward, at Shift-101's map sizes.

python benchmarks/shift_forms.py
"""

import statistics
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from acshift_mm.layers.shift import NEIGHBORHOODS, Shift

OFFSETS = NEIGHBORHOODS["4c"]
SHAPES = ((8, 256, 56, 56), (8, 512, 28, 28), (8, 256, 14, 14), (8, 1024, 14, 14))


def padded(x: Tensor) -> Tensor:
    group = x.shape[1] // len(OFFSETS)
    parts = x.split([group] * 4 + [x.shape[1] - 4 * group], 1)
    pairs = zip(parts, OFFSETS, strict=True)
    return torch.cat([F.pad(part, (c, -c, r, -r)) for part, (r, c) in pairs], 1)


def depthwise(channels: int) -> Callable[[Tensor], Tensor]:
    impulse = F.pad(torch.ones(1, channels, 1, 1), (1, 1, 1, 1))
    kernel = Shift()(impulse).flip(2, 3).transpose(0, 1)
    return lambda x: F.conv2d(x, kernel, padding=1, groups=channels)


def main() -> None:
    for layout in (torch.contiguous_format, torch.channels_last):
        totals: dict[str, float] = {}
        for shape in SHAPES:
            x = torch.randn(shape).contiguous(memory_format=layout).requires_grad_()
            forms = {"ours": Shift(), "pad and cat": padded, "depthwise": depthwise(shape[1])}
            times: dict[str, list[float]] = {name: [] for name in forms}
            for _ in range(15):
                for name, form in forms.items():
                    start = time.perf_counter()
                    torch.autograd.grad(form(x), x, x.detach())
                    times[name].append(time.perf_counter() - start)
            for name, form in forms.items():
                torch.testing.assert_close(form(x), Shift()(x))
                totals[name] = totals.get(name, 0) + statistics.median(times[name])
        print(layout, {name: f"{1000 * total:.1f} ms" for name, total in totals.items()})


if __name__ == "__main__":
    main()
