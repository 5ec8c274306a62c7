"""Time and memory of a benchmark's steps, which take turns."""

import os
from collections.abc import Callable, Sequence
from itertools import accumulate
from statistics import median
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

from ...engine.costs import Timed, in_rounds, seconds_of
from .steps import Step

_LAYOUTS = {"NCHW": torch.contiguous_format, "channels-last": torch.channels_last}


def in_layouts(make: Callable[[torch.memory_format], Step]) -> dict[str, Timed]:
    """Return a warmed-up step for each memory layout, except one that is clearly slower."""
    steps = {name: make(layout) for name, layout in _LAYOUTS.items()}
    trials = [[seconds_of(step) for step in steps.values()] for _ in range(3)]
    best = dict(zip(steps, map(min, *trials), strict=True))
    return {name: step for name, step in steps.items() if best[name] < 1.2 * min(best.values())}


def peak_bytes(step: Step) -> int:
    """Return the bytes of the step's resident tensors plus the most that it allocates at once."""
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
    """Return each contender's times in its fastest form. Only PyTorch tells its memory."""
    times = in_rounds([step for steps in candidates for step in steps.values()], rounds)
    chosen = [min(steps.items(), key=lambda item: median(times[item[1]])) for steps in candidates]
    return [
        dict(layout=layout, seconds=times[step])
        | (dict(memory_mb=peak_bytes(step) / 2**20) if isinstance(step, Step) else {})
        for layout, step in chosen
    ]
