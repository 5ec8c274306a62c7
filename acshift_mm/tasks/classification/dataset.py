"""An mmpretrain data set over any of our sources, with labels by the model's class names."""

from collections.abc import Sequence
from typing import Any

import mmcv
import numpy as np
from mmpretrain.datasets import BaseDataset
from mmpretrain.registry import DATASETS

from ...backbones.family import type_name
from ...data.class_names import name_key
from ...errors import InputError
from .sources import read_source

_CIFAR_SIZE = (32, 32)
_BASE_ARGS = ("classes", "metainfo", "indices", "test_mode", "lazy_init", "serialize_data")


def without_loading(pipeline: Sequence[Any]) -> tuple[list[Any], bool]:
    """The other steps, and whether the pipeline loads files. One that does not is CIFAR's."""
    steps = [step for step in pipeline if type_name(step) != "LoadImageFromFile"]
    return steps, len(steps) < len(pipeline)


def load(image: str | np.ndarray, from_files: bool) -> dict[str, Any]:
    """As the pipeline expects it: in BGR like a file, or in RGB at 32 px like CIFAR's arrays."""
    pixels = mmcv.imread(image) if isinstance(image, str) else image[..., ::-1]
    if pixels is None:
        raise InputError(f"{image} cannot be read as an image.")
    if not from_files:
        pixels = mmcv.imresize(np.ascontiguousarray(pixels), _CIFAR_SIZE, interpolation="area")
        pixels = pixels[..., ::-1]
    item = dict(img=np.ascontiguousarray(pixels), img_shape=pixels.shape[:2])
    return item | dict(ori_shape=pixels.shape[:2])


@DATASETS.register_module()
class LabelledImages(BaseDataset):
    def __init__(self, source: str, role: str, pipeline: Sequence[Any], **arguments: Any) -> None:
        self.source, self.role = source, role
        steps, self.from_files = without_loading(pipeline)
        self.arrays: Any = None
        # A saved config may also hold the file arguments of the data set that this one replaced.
        kept = {name: arguments[name] for name in _BASE_ARGS if name in arguments}
        super().__init__(ann_file="", pipeline=steps, **kept)

    def load_data_list(self) -> list[dict[str, Any]]:
        found = read_source(self.source, self.role)
        numbers = {name_key(name): number for number, name in enumerate(self.CLASSES)}
        labels = found.labels
        if found.classes:
            translated = [numbers.get(name_key(name)) for name in found.classes]
            labels = [translated[label] for label in labels]  # type: ignore[misc]
        if isinstance(found.images, np.ndarray):
            self.arrays = found.images
            return [dict(row=row, gt_label=label) for row, label in enumerate(labels)]
        return [dict(img_path=p, gt_label=n) for p, n in zip(found.images, labels, strict=True)]

    def prepare_data(self, index: int) -> Any:
        item = self.get_data_info(index)
        image = item["img_path"] if self.arrays is None else self.arrays[item["row"]]
        return self.pipeline(item | load(image, self.from_files))
