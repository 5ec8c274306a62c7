"""Time and memory of steps that take turns."""

import os
import time
from collections.abc import Callable, Sequence
from itertools import accumulate
from statistics import median
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

from .steps import Step

_LAYOUTS = {"NCHW": torch.contiguous_format, "channels-last": torch.channels_last}


def _clock(step: Step) -> float:
    if step.device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def _seconds(step: Step) -> float:
    start = _clock(step)
    step()
    return _clock(step) - start


def _candidates(make: Callable[[torch.memory_format], Step]) -> dict[str, Step]:
    """A warm step for each layout, less one that is clearly the slower."""
    steps = {name: make(layout) for name, layout in _LAYOUTS.items()}
    trials = [[_seconds(step) for step in steps.values()] for _ in range(3)]
    best = dict(zip(steps, map(min, *trials), strict=True))
    return {name: step for name, step in steps.items() if best[name] < 1.2 * min(best.values())}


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


def measure(
    makers: Sequence[Callable[[torch.memory_format], Step]], rounds: int
) -> list[dict[str, Any]]:
    """Each round runs every step once, so that a slow minute of the machine slows them all."""
    candidates = list(map(_candidates, makers))
    times: dict[Step, list[float]] = {step: [] for steps in candidates for step in steps.values()}
    for number in range(rounds):
        for step in list(times)[:: -1 if number % 2 else 1]:
            times[step].append(_seconds(step))
    chosen = [min(steps.items(), key=lambda item: median(times[item[1]])) for steps in candidates]
    return [
        dict(layout=layout, seconds=times[step], memory_mb=peak_bytes(step) / 2**20)
        for layout, step in chosen
    ]
