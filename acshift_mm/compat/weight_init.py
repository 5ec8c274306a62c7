"""mmengine's ``init_weights`` has no hook between one module and the next.

Delete this when it has one.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from torch import nn


def _in_turn(*calls: Callable[[], object]) -> None:
    for call in calls:
        call()


@contextmanager
def after_initializing(calls: Mapping[nn.Module, Callable[[], object]]) -> Iterator[None]:
    """Within the block, make each module's ``init_weights`` end in its call."""
    for module, call in calls.items():
        vars(module)["init_weights"] = partial(_in_turn, module.init_weights, call)  # type: ignore[arg-type]
    try:
        yield
    finally:
        for module in calls:
            del vars(module)["init_weights"]
