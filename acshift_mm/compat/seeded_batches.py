"""mmengine saves no random state, so a resumed run draws other augmentations than a whole one.

The state of persistent data workers could not be saved anyway. So each batch carries a seed to the
process that loads it. Delete this when mmengine's loops resume their data loaders exactly.
"""

import random
from collections.abc import Callable, Iterator
from itertools import islice
from typing import SupportsIndex

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset
from wrapt import ObjectProxy


def seed_generators(*keys: object, gpu: bool = False) -> None:
    """Give Python, NumPy and PyTorch a random state that depends on ``keys`` alone."""
    random.seed(repr(keys))
    np.random.seed(random.getrandbits(32))
    (torch if gpu else torch.default_generator).manual_seed(random.getrandbits(63))


class _Batch(list[int]):
    keys: tuple[object, ...]


class _SeededDataset(ObjectProxy):
    def __getitems__(self, batch: list[int]) -> list[object]:
        if isinstance(batch, _Batch):
            seed_generators(*batch.keys)
        return [self.__wrapped__[index] for index in batch]

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[type, tuple[object]]:
        return _SeededDataset, (self.__wrapped__,)


class _SeededBatches(ObjectProxy):
    def __init__(self, batches: object, position: Callable[[], tuple[object, int]]) -> None:
        super().__init__(batches)
        self._self_position = position

    def __iter__(self) -> Iterator[_Batch]:
        key, done = self._self_position()
        for number, indices in islice(enumerate(self.__wrapped__), done, None):
            batch = _Batch(indices)
            batch.keys = (key, number)
            yield batch


def set_position(loop: object, epoch: int, step: int) -> None:
    """Move a training loop, which mmengine does only in its own ``resume``."""
    vars(loop).update(_epoch=epoch, _iter=step)


def seed_each_batch(loader: DataLoader, position: Callable[[], tuple[object, int]]) -> None:
    """Make ``loader`` seed the random generators for each batch, in place. ``position`` is called
    before each pass over the data, and returns that pass's key and how many batches to skip.
    """
    if loader.batch_sampler is not None and not isinstance(loader.dataset, IterableDataset):
        # A new DataLoader would lose the batch_size and sampler that hooks read.
        vars(loader).update(
            dataset=_SeededDataset(loader.dataset),
            batch_sampler=_SeededBatches(loader.batch_sampler, position),
        )
