"""An mmpretrain data set over any of our sources, with labels by the model's class names."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import mmcv
import numpy as np
from mmpretrain.datasets import BaseDataset
from mmpretrain.registry import DATASETS

from ...backbones.family import type_name
from ...config.pipelines import with_our_loader
from ...data.class_names import lacking, name_key
from ...data.images import read_image, to_bgr
from ...data.split import position
from ...errors import InputError, format_list
from ...tree import Settings
from .labelled import Labelled
from .sources import read_source

CIFAR_SIZE = (32, 32)
# 200 MB for each data worker.
_MOST_CACHED = 60_000
_BASE_ARGS = ("classes", "metainfo", "indices", "test_mode", "lazy_init", "serialize_data")
# Pairs of what a source calls a class, or its index there, and what the model calls it.
Aliases = Iterable[Sequence[str]]


def _load_as_cifar(item: Settings) -> Settings:
    """Load an image as 32 px RGB, as CIFAR's pipeline, which has no loading step, expects."""
    pixels = item["img"] if "img" in item else to_bgr(read_image(item["img_path"]))
    pixels = mmcv.imresize(pixels, CIFAR_SIZE, interpolation="area")[..., ::-1].copy()
    return item | dict(img=pixels, img_shape=CIFAR_SIZE, ori_shape=CIFAR_SIZE)


class _CachedCifarLoader:
    """``_load_as_cifar``, which decodes each file once. That is most of the time of loading."""

    def __init__(self) -> None:
        self.decoded: dict[str, np.ndarray] = {}

    def __call__(self, item: Settings) -> Settings:
        if (pixels := self.decoded.get(item["img_path"])) is None:
            pixels = _load_as_cifar(item)["img"]
            if len(self.decoded) < _MOST_CACHED:
                self.decoded[item["img_path"]] = pixels
        return item | dict(img=pixels.copy(), img_shape=CIFAR_SIZE, ori_shape=CIFAR_SIZE)


def has_loading(pipeline: Sequence[Settings]) -> bool:
    return any(type_name(step).startswith("Load") for step in pipeline)


def with_loading(pipeline: Sequence[Settings], arrays: bool = False) -> list[Settings | Callable]:
    """Return the steps for an item with ``img_path``, or with ``arrays`` for a BGR ``img``."""
    if not has_loading(pipeline):
        return [_load_as_cifar, *pipeline]
    return with_our_loader(pipeline, arrays)


def read_dataset(
    source: str,
    role: str,
    image_dir: str | None = None,
    extensions: Sequence[str] | None = None,
    held_out: float = 0.0,
    **others: object,
) -> Labelled:
    """Read a source. With ``held_out``, it has no split, and val is that share of it."""
    found = read_source(source, role, image_dir, tuple(extensions or ()))
    if not held_out or not isinstance(found.images, list):
        return found
    rows = [
        n for n, path in enumerate(found.images) if (position(path) < held_out) == (role == "val")
    ]
    return replace(
        found, images=[found.images[n] for n in rows], labels=[found.labels[n] for n in rows]
    )


def class_numbers(
    found: Labelled, classes: Sequence[str], aliases: Aliases, source: str
) -> dict[int, int]:
    """Return the model's class index for each label that ``found`` uses."""
    renamed = {pair[0]: pair[1] for pair in aliases}
    own = {n: found.classes[n] if found.classes else str(n) for n in sorted(set(found.labels))}
    if len(set(map(name_key, own.values()))) < len(own):
        raise InputError(f"{source} has classes that differ in case or spacing only. Merge them.")
    names = {label: renamed.get(name, name) for label, name in own.items()}
    in_order = found.classes and [renamed.get(n, n) for n in found.classes] == list(classes)
    unknown = lacking(names.values(), classes)
    if in_order or (unknown and not found.classes and not renamed and max(own) < len(classes)):
        return {label: label for label in own}
    if unknown and not found.classes:
        raise InputError(
            f"{source} has the label {max(own)}, and the {len(renamed or classes)} classes count "
            "from 0."
        )
    if unknown:
        raise InputError(
            f"{source} has {len(unknown)} classes that the model lacks ({format_list(unknown)}). "
            f"The model has {format_list(classes, 12)}. Correct the names, or remove them."
        )
    numbers = {name_key(name): number for number, name in enumerate(classes)}
    return {label: numbers[name_key(name)] for label, name in names.items()}


@DATASETS.register_module()
class LabelledImages(BaseDataset):
    def __init__(
        self,
        source: str,
        role: str,
        pipeline: Sequence[Settings],
        image_dir: str | None = None,
        extensions: Sequence[str] | None = None,
        aliases: Aliases = (),
        held_out: float = 0.0,
        **arguments: object,
    ) -> None:
        self.source, self.aliases = source, aliases
        self._place = (source, role, image_dir, extensions, held_out)
        images = read_dataset(*self._place).images
        self.arrays = images if isinstance(images, np.ndarray) else None
        # A saved config may also hold the file arguments of the data set that this one replaced.
        kept = {name: arguments[name] for name in _BASE_ARGS if name in arguments}
        steps = with_loading(pipeline, self.arrays is not None)
        if self.arrays is None and not has_loading(pipeline):
            steps[0] = _CachedCifarLoader()
        super().__init__(ann_file="", pipeline=steps, **kept)

    def load_data_list(self) -> list[Settings]:
        found = read_dataset(*self._place)
        numbers = class_numbers(found, self.CLASSES, self.aliases, self.source)
        labels = [numbers[label] for label in found.labels]
        if self.arrays is not None:
            return [dict(row=row, gt_label=label) for row, label in enumerate(labels)]
        return [dict(img_path=p, gt_label=n) for p, n in zip(found.images, labels, strict=True)]

    def get_data_info(self, index: int) -> Settings:
        item = super().get_data_info(index)
        if self.arrays is not None:
            item["img"] = self.arrays[item["row"]][..., ::-1].copy()
        return item
