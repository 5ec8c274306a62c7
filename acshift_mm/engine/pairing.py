"""Give a model's heads the same random start, whichever backbone comes before them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count

from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook

from ..compat.seeded_batches import seed_generators

# How many random numbers these draw depends on the backbone.
_SIZED_BY_BACKBONE = ("backbone", "neck")


@contextmanager
def paired_building(seed: int) -> Iterator[None]:
    """While a model is built, the generators start afresh after its backbone and its neck."""
    turns = count()

    def reseed(parent: nn.Module, name: str, child: nn.Module | None) -> None:
        if name in _SIZED_BY_BACKBONE:
            seed_generators(seed, "built", name, next(turns))

    with register_module_module_registration_hook(reseed):
        yield


def _then_reseed(initialize: Callable[[], None], *keys: object) -> None:
    initialize()
    seed_generators(*keys)


@contextmanager
def paired_initialization(model: nn.Module, seed: int) -> Iterator[None]:
    """The same for mmengine's ``init_weights``. What a caller set in its place is dropped after."""
    parts = {
        name: part
        for name, part in model.named_modules()
        if name.rpartition(".")[2] in _SIZED_BY_BACKBONE and hasattr(part, "init_weights")
    }
    for name, part in parts.items():
        own = getattr(part, "init_weights")  # noqa: B009
        vars(part)["init_weights"] = partial(_then_reseed, own, seed, "initialized", name)
    try:
        yield
    finally:
        for part in parts.values():
            del vars(part)["init_weights"]
