"""torchreid's data manager, with TriNet's batches and augmentation."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from itertools import zip_longest
from typing import Any

import torch
from mmengine.dist import get_dist_info
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from ...checkpoint.known_weights import RGB
from ...compat.torchreid_layouts import reid_module
from ...engine.device import on_cuda
from ...errors import InputError
from .crops import Crop, Splits
from .settings import Data

DataManager: Any = reid_module("data.datamanager").DataManager
_NORMALIZE = transforms.Normalize(*(torch.tensor(RGB[key]) / 255 for key in ("mean", "std")))


class IdentityBatches:
    """The batches of ``steps``: P identities with K images each, and other identities per rank.

    An identity's cameras take turns, because matches across cameras are what is scored. A batch
    depends on the seed and the step alone, so a resumed run sees the same ones.
    """

    def __init__(self, crops: Sequence[Crop], data: Data, seed: int) -> None:
        self.members: dict[int, dict[int, list[int]]] = {}
        for index, crop in enumerate(crops):
            self.members.setdefault(crop.identity, {}).setdefault(crop.camera, []).append(index)
        self.data, self.seed, self.steps = data, seed, range(0)
        self.rank, self.ranks = get_dist_info()
        if len(self.members) < (wanted := data.identities * self.ranks):
            raise InputError(
                f"A step takes {wanted} identities, and train has {len(self.members)}. Lower "
                "data.identities with --cfg-options."
            )

    def batch(self, step: int) -> list[int]:
        p, k = self.data.identities, self.data.images
        sweep, turn = divmod(step, len(self.members) // (p * self.ranks))
        order = random.Random(f"{self.seed} {sweep}").sample(list(self.members), len(self.members))
        start, batch = (turn * self.ranks + self.rank) * p, []
        for identity in order[start : start + p]:
            draw = random.Random(f"{self.seed} {step} {identity}").sample
            views = [draw(view, len(view)) for view in self.members[identity].values()]
            turns = zip_longest(*draw(views, len(views)))
            batch += ([index for turn in turns for index in turn if index is not None] * k)[:k]
        return batch

    def __iter__(self) -> Iterator[list[int]]:
        return map(self.batch, self.steps)

    def __len__(self) -> int:
        return len(self.steps)


class _Crops(Dataset):
    """A data set of torchreid's items. Its own reader would retry a corrupt file for ever."""

    def __init__(self, crops: list[Crop], read: Callable, transform: Callable) -> None:
        self.crops, self.read, self.transform = crops, read, transform

    def __getitem__(self, index: int) -> dict[str, Any]:
        name, identity, camera = self.crops[index]
        return dict(img=self.transform(self.read(name)), pid=identity, camid=camera, impath=name)

    def __len__(self) -> int:
        return len(self.crops)


def plain_transform(data: Data) -> Callable:
    """Return the transform that prepares an image as torchreid's ``FeatureExtractor`` does."""
    return transforms.Compose([transforms.Resize(data.size), transforms.ToTensor(), _NORMALIZE])


def plain_loader(crops: list[Crop], read: Callable, data: Data) -> DataLoader:
    dataset = _Crops(crops, read, plain_transform(data))
    return DataLoader(dataset, batch_size=32, num_workers=data.workers, pin_memory=on_cuda())


def _augmentation(data: Data) -> Callable:
    """Build the augmentation. Unlike torchreid's, it always crops, and erases with the mean."""
    crop = transforms.RandomCrop(data.size, padding=data.size[0] // 25, padding_mode="edge")
    erase = transforms.RandomErasing(data.erasing, scale=(0.02, 0.4), value=0)
    moves = [transforms.Resize(data.size), crop, transforms.RandomHorizontalFlip()]
    return transforms.Compose([*moves, transforms.ToTensor(), _NORMALIZE, erase])


class TripletDataManager(DataManager):
    data_type = "image"

    def __init__(self, splits: Splits, data: Data, seed: int) -> None:
        with redirect_stdout(None):  # It would list transforms that we replace.
            super().__init__(str(splits.source), None, *data.size, transforms=None)
        self.identities = sorted({crop.identity for crop in splits.train})
        self._num_train_pids = len(self.identities)
        self._num_train_cams = len({crop.camera for crop in splits.train})
        labels = {identity: label for label, identity in enumerate(self.identities)}
        train = [crop._replace(identity=labels[crop.identity]) for crop in splits.train]
        self.batches = IdentityBatches(train, data, seed)
        self.train_loader = DataLoader(
            _Crops(train, splits.read, _augmentation(data)),
            batch_sampler=self.batches,
            num_workers=data.workers,
            pin_memory=on_cuda(),
        )
        tested = dict(query=splits.query, gallery=splits.gallery)
        loaders = {name: plain_loader(crops, splits.read, data) for name, crops in tested.items()}
        self.test_loader = {str(splits.source): loaders}
