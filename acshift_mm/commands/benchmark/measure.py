"""Time, memory and multiply-adds of steps that take turns."""

import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from statistics import median
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile
from torch.utils.flop_counter import FlopCounterMode

from ...engine.device import on_cuda
from ...ops import support
from .steps import Step

_LAYOUTS = {"NCHW": torch.contiguous_format, "channels-last": torch.channels_last}


Timed = Callable[[], object]


def _clock() -> float:
    if on_cuda():
        torch.cuda.synchronize()
    return time.perf_counter()


def _seconds(step: Timed) -> float:
    start = _clock()
    step()
    return _clock() - start


def in_layouts(make: Callable[[torch.memory_format], Step]) -> dict[str, Timed]:
    """A warm step for each layout, less one that is clearly the slower."""
    steps = {name: make(layout) for name, layout in _LAYOUTS.items()}
    trials = [[_seconds(step) for step in steps.values()] for _ in range(3)]
    best = dict(zip(steps, map(min, *trials), strict=True))
    return {name: step for name, step in steps.items() if best[name] < 1.2 * min(best.values())}


def warm(step: Timed) -> Timed:
    """A runtime plans its memory in the second run."""
    step()
    step()
    return step


def peak_bytes(step: Step) -> int:
    """The step's own tensors: those that stay, and the most that it allocates at one time."""
    resident = sum(tensor.numel() * tensor.element_size() for tensor in step.resident())
    if step.device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return resident + torch.cuda.max_memory_allocated() - before
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # It would announce each start and stop.
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as session:
        step()
    recorded: Any = session.profiler
    events = [event for event in recorded.kineto_results.events() if event.name() == "[memory]"]
    return resident + max(accumulate(event.nbytes() for event in events))


def measure(candidates: Sequence[dict[str, Timed]], rounds: int) -> list[dict[str, Any]]:
    """Each round runs every step once, so that a slow minute of the machine slows them all.

    A contender's fastest form is reported. Only PyTorch tells its memory.
    """
    times: dict[Timed, list[float]] = {step: [] for steps in candidates for step in steps.values()}
    for number in range(rounds):
        for step in list(times)[:: -1 if number % 2 else 1]:
            times[step].append(_seconds(step))
    chosen = [min(steps.items(), key=lambda item: median(times[item[1]])) for steps in candidates]
    return [
        dict(layout=layout, seconds=times[step])
        | (dict(memory_mb=peak_bytes(step) / 2**20) if isinstance(step, Step) else {})
        for layout, step in chosen
    ]


def _each(call: Callable[..., object], inputs: list) -> None:
    for one in inputs:
        call(one)


@torch.no_grad()
def milliseconds(contenders: Sequence[tuple[Callable[..., object], list]]) -> list[float]:
    """Per input, for each call and its inputs."""
    steps = [{"": warm(partial(_each, *contender))} for contender in contenders]
    results = zip(measure(steps, rounds=3), contenders, strict=True)
    return [1000 * median(result["seconds"]) / len(inputs) for result, (_, inputs) in results]


@torch.no_grad()
def multiply_adds(call: Callable[..., object], inputs: list) -> float:
    """Of convolutions and matrix products, in all. The counter does not see into fused kernels."""
    with support.plain(), FlopCounterMode(display=False) as counter:
        _each(call, inputs)
    return counter.get_total_flops() / 2
