"""An endless, repeatable supply of crops from a folder of images."""

import math
import random
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from itertools import islice
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset
from torchvision import transforms

from ..checkpoint.known_weights import Preprocessing
from ..errors import InputError
from ..messages import say
from .image_check import check_images
from .image_files import images_in
from .images import read_reduced

# The share of an image that a crop covers, drawn evenly on a log scale.
_AREAS = (0.03, 0.6)
# Images are shrunk to this many crop widths, and kept in memory if there are no more than this.
_WIDTHS, _KEPT = 5, 512
_MOST_HELD_OUT = 32


def _read_or_skip(path: Path, side: int = 1) -> Image.Image | None:
    """Read an image, or report it and return None: one damaged file must not end a long run."""
    try:
        return read_reduced(path, side)
    except InputError as error:
        say(f"Skipped: {error}")
        return None


def split_images(root: Path) -> tuple[list[Path], list[Path]]:
    """Return the images to learn from, and a twentieth, at most 32, to measure the error on."""
    if not root.is_dir():
        raise InputError(f"--data-root {root} is not a folder.")
    images = images_in(root)
    random.Random(0).shuffle(images)
    count = min(max(len(images) // 20, 1), _MOST_HELD_OUT)
    # One more than is held out, so that the rest holds a readable image too.
    readable = list(islice(filter(_read_or_skip, images), count + 1))
    if len(readable) < 2:
        raise InputError(
            f"{root} holds {len(readable)} readable images. Distillation needs at least 2, and "
            "should have a few hundred."
        )
    check_images(readable, decode=False)  # For its notes on what kind of images these are.
    held_out = readable[:-1]
    return [path for path in images if path not in held_out], held_out


class Crops(Dataset[Tensor]):
    """Random augmented crops. Each depends on the seed and its index, not on earlier draws."""

    def __init__(
        self, paths: Sequence[Path], size: int, seed: int, preprocessing: Preprocessing
    ) -> None:
        self.paths, self.size, self.seed = paths, size, seed
        self.channels = [0, 1, 2] if preprocessing["bgr_to_rgb"] else [2, 1, 0]
        self.normalize = transforms.Normalize(preprocessing["mean"], preprocessing["std"])
        self._side = _WIDTHS * size
        self._kept: dict[int, Image.Image] = {}
        self._unreadable: set[int] = set()

    def _image(self, draw: random.Random) -> Image.Image:
        while len(self._unreadable) < len(self.paths):
            number = draw.randrange(len(self.paths))
            if number in self._kept:
                return self._kept[number]
            if number in self._unreadable:
                continue
            if (image := _read_or_skip(self.paths[number], self._side)) is None:
                self._unreadable.add(number)
                continue
            if len(self.paths) <= _KEPT:
                self._kept[number] = image
            return image
        raise InputError(f"The images in {self.paths[0].parent} can no longer be read.")

    def resized(self, size: int) -> "Crops":
        """Return a copy that gives crops of another size, sharing the images in memory."""
        other = copy(self)
        other.size = size
        return other

    def __getitem__(self, index: int) -> Tensor:
        draw = random.Random(f"{self.seed} {index}")
        image = self._image(draw)
        # Small images give larger shares, so that they are seldom enlarged more than twice.
        natural = self.size**2 / (image.width * image.height)
        low, high = min(max(_AREAS[0], natural / 4), 1), min(max(_AREAS[1], natural), 1)
        area = math.exp(draw.uniform(math.log(low), math.log(high)))
        steps = [
            transforms.RandomResizedCrop(self.size, (area, area)),
            transforms.RandomHorizontalFlip(),
            transforms.ColorJitter(0.3, 0.3, 0.3),
            transforms.PILToTensor(),
        ]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(draw.getrandbits(63))
            pixels = transforms.Compose(steps)(image)
        return self.normalize(pixels[self.channels].float())

    def stacked(self, numbers: Iterable[int]) -> Tensor:
        return torch.stack([self[number] for number in numbers])

    def batches(self, count: int, device: str | torch.device, batch_size: int) -> Iterator[Tensor]:
        """Yield batches of ``count`` crops in all, at negative indices, which training skips."""
        for start in range(0, count, batch_size):
            numbers = range(start, min(start + batch_size, count))
            batch = self.stacked(-1 - number for number in numbers)
            yield batch.to(device, memory_format=torch.channels_last)
