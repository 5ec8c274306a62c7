"""Give a model's heads the same random start, whichever backbone comes before them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import count

from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook

from ..compat.seeded_batches import seed_generators
from ..compat.weight_init import after_initializing

# How many random numbers these draw depends on the backbone.
_SIZED_BY_BACKBONE = ("backbone", "neck")


@contextmanager
def paired_building(seed: int) -> Iterator[None]:
    """Reseed the generators after the backbone and after the neck, while a model is built."""
    turns = count()

    def reseed(parent: nn.Module, name: str, child: nn.Module | None) -> None:
        if name in _SIZED_BY_BACKBONE:
            seed_generators(seed, "built", name, next(turns))

    with register_module_module_registration_hook(reseed):
        yield


def paired_initialization(model: nn.Module, seed: int) -> AbstractContextManager[None]:
    """Reseed the generators after the backbone's and the neck's ``init_weights``."""
    calls = {}
    for name, part in model.named_modules():
        if name.rpartition(".")[2] in _SIZED_BY_BACKBONE and hasattr(part, "init_weights"):
            calls[part] = partial(seed_generators, seed, "initialized", name)
    return after_initializing(calls)
