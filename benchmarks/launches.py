"""Count the operators and the memory of one training step, on the path that a GPU takes.

python benchmarks/launches.py [BATCH HEIGHT WIDTH]

Tensors are on PyTorch's meta device, which has shapes and no values, so this needs no GPU.
"""

import sys
import weakref
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten

from acshift_mm.messages import table
from acshift_mm.study.benchmark.contenders import Contender

PEERS = {
    "torchvision:resnet50": ("acnet_r50",),
    "torchvision:resnet101": ("shift4c_r101", "shift8c_r101"),
}


class Meter(TorchDispatchMode):
    """Views and bare allocations launch nothing, and are not counted as operators."""

    def __init__(self, resident: list[Tensor]) -> None:
        super().__init__()
        self.operators: list[str] = []
        self.live: dict[int, int] = {}
        self.peak = 0
        self._hold(resident)

    def _hold(self, tensors: list[Tensor]) -> None:
        for storage in (tensor.untyped_storage() for tensor in tensors):
            if id(storage) not in self.live:
                self.live[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self.live.pop, id(storage))
        self.peak = max(self.peak, sum(self.live.values()))

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if not (operator.is_view or "empty" in operator.name() or "view" in operator.name()):
            self.operators.append(operator.name())
        self._hold([leaf for leaf in tree_flatten(result)[0] if isinstance(leaf, Tensor)])
        return result


def measure(name: str, shape: tuple[int, ...], layout: torch.memory_format) -> Meter:
    """Forward and backward. The memory includes the weights and SGD's momenta."""
    with torch.device("meta"):
        model = Contender.parse(name).build().to(memory_format=layout).train()
        images = torch.empty(shape).contiguous(memory_format=layout)
    momenta = [torch.empty_like(parameter) for parameter in model.parameters()]
    model(images)[-1].mean().backward()  # The first step makes constants.
    model.zero_grad()
    meter = Meter([*model.parameters(), *model.buffers(), *momenta, images])
    # Our layers step aside for a dispatch mode, taking it for a tracer, so this one hides.
    with meter, patch.object(torch._C, "_len_torch_dispatch_stack", lambda: 0):
        model(images)[-1].mean().backward()
    return meter


def main(batch: int = 8, height: int = 224, width: int = 224) -> None:
    for layout in (torch.contiguous_format, torch.channels_last):
        rows = [[str(layout), "operators", "ratio", "MB", "ratio"]]
        for peer, ours in PEERS.items():
            meters = {n: measure(n, (batch, 3, height, width), layout) for n in (peer, *ours)}
            for name, meter in meters.items():
                count, base = len(meter.operators), meters[peer]
                calls = [str(count), f"{count / len(base.operators):.2f}"]
                memory = [f"{meter.peak / 2**20:.0f}", f"{meter.peak / base.peak:.2f}"]
                rows.append([name, *calls, *memory])
        print(table(rows), end="\n\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
