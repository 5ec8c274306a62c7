"""The time and the multiply-adds of calls that take turns."""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import median
from time import perf_counter

import torch
from torch.utils.flop_counter import FlopCounterMode

from .device import on_cuda

Timed = Callable[[], object]


def _clock() -> float:
    if on_cuda():
        torch.cuda.synchronize()
    return perf_counter()


def seconds_of(step: Timed) -> float:
    start = _clock()
    step()
    return _clock() - start


def warm(step: Timed) -> Timed:
    """Run ``step`` twice and return it. A runtime plans its memory in the second run."""
    step()
    step()
    return step


def _each(call: Callable[..., object], inputs: list) -> None:
    for one in inputs:
        call(one)


@torch.no_grad()
def multiply_adds(call: Callable[..., object], inputs: list) -> float:
    """Count the multiply-adds of convolutions and matrix products, over all inputs."""
    with FlopCounterMode(display=False) as counter:
        _each(call, inputs)
    return counter.get_total_flops() / 2


def in_rounds(steps: Sequence[Timed], rounds: int) -> dict[Timed, list[float]]:
    """Time each step once a round, so that a slow minute of the machine slows them all."""
    times: dict[Timed, list[float]] = {step: [] for step in steps}
    for number in range(rounds):
        for step in steps[:: -1 if number % 2 else 1]:
            times[step].append(seconds_of(step))
    return times


@torch.no_grad()
def milliseconds(contenders: Sequence[tuple[Callable[..., object], list]]) -> list[float]:
    """Return the time per input, for each call and its inputs."""
    times = in_rounds([warm(partial(_each, *each)) for each in contenders], rounds=3).values()
    return [1000 * median(t) / len(each[1]) for t, each in zip(times, contenders, strict=True)]
