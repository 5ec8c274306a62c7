"""What published ResNet weights were trained with. Their files do not say."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import TypedDict
from urllib.parse import urlparse

from torch import Tensor

from .fetch import zoo


class Preprocessing(TypedDict, total=False):
    """The pixels that a network takes, in the terms of mmdet's data preprocessor."""

    mean: list[float]
    std: list[float]
    bgr_to_rgb: bool


RGB = Preprocessing(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], bgr_to_rgb=True)
CAFFE = Preprocessing(mean=[103.53, 116.28, 123.675], std=[1.0, 1.0, 1.0], bgr_to_rgb=False)
BGR_SCALED = CAFFE | Preprocessing(std=[57.375, 57.12, 58.395])
_DETECTRON = CAFFE | Preprocessing(mean=[102.9801, 115.9465, 122.7717])


@dataclass(frozen=True)
class KnownWeights:
    """What weights were trained with. ``style`` is the argument of mmdet's ResNet."""

    preprocessing: Preprocessing
    style: str = "pytorch"


_TIMM_RECIPES = "a1|a1h|a2|a3|b1k|b2k|c1|c2|d|tv|tv2|gluon|ra|ra2|ram|bt|am"
# Each pattern must match a whole source. The OpenMMLab rows are as mmdet's configs use them.
KNOWN_WEIGHTS = {
    r"torchvision://.+": KnownWeights(RGB),
    rf"hf://timm/resnex?t\d\w+\.({_TIMM_RECIPES})_in1k([@/].+)?": KnownWeights(RGB),
    r"mmcls://resnex?t.+": KnownWeights(RGB),
    r"open-mmlab://resnet(18|50|101)_v1c": KnownWeights(RGB),
    r"open-mmlab://resnext(50_32x4d|101_32x4d|101_64x4d)": KnownWeights(RGB),
    r"open-mmlab://(contrib|jhu)/resnex?t\w+": KnownWeights(RGB),
    r"open-mmlab://detectron/resnet(50|101)_caffe": KnownWeights(_DETECTRON, "caffe"),
    r"open-mmlab://detectron/resnet(50|101)_gn": KnownWeights(CAFFE),
    r"open-mmlab://detectron2/resnet(50|101)_caffe": KnownWeights(CAFFE, "caffe"),
    r"open-mmlab://detectron2/resnext101_32x8d": KnownWeights(BGR_SCALED),
}
# mmengine still takes these earlier names.
_RENAMED = {f"resnet{depth}_caffe": f"detectron/resnet{depth}_caffe" for depth in (50, 101)}


def _file_name(source: str) -> str:
    return PurePosixPath(urlparse(source).path.replace("\\", "/")).name


def _zoo_name(source: str) -> str:
    """Return the zoo name for a zoo's URL or a copy under its hashed name, or else ``source``."""
    scheme, _, name = source.partition("://")
    if scheme in ("open-mmlab", "openmmlab"):
        return f"open-mmlab://{_RENAMED.get(name, name)}"
    if re.search(r"-[0-9a-f]{8}\.pth$", file := _file_name(source)):
        for scheme in ("torchvision", "open-mmlab", "mmcls"):
            for name, url in (zoo(scheme) or {}).items():
                if url and _file_name(url) == file:
                    return f"{scheme}://{name}"
    return source


def known_weights(source: str) -> KnownWeights | None:
    name = _zoo_name(source)
    return next((facts for key, facts in KNOWN_WEIGHTS.items() if re.fullmatch(key, name)), None)


def imagenet_weights(depth: int, recipe: str = "a1") -> str | None:
    """Return the default ResNet weights of this depth, or None. Recipe "tv" is torchvision's."""
    return f"hf://timm/resnet{depth}.{recipe}_in1k" if depth in (18, 34, 50, 101) else None


def at_other_depth(source: str, old: int, new: int) -> str | None:
    """Return the source of a model zoo's ResNet at the depth ``new``, or None if it has none."""
    sibling, count = re.subn(rf"(?:(?<=resnet)|(?<=resnext)){old}(?!\d)", str(new), source)
    scheme, _, name = sibling.partition("://")
    exists = name in (zoo(scheme) or {}) or re.fullmatch(r"hf://timm/\w+\.(a\d|tv2?)_in1k", sibling)
    return sibling if count and exists else None


def wants_raw_pixels(backbone: Mapping[str, Tensor]) -> bool | None:
    """Guess whether pixels were not divided by their std, which gives the first norm 3,000 times
    the variance. Return None without statistics, as in Caffe-era files, which fold them away.
    """
    if "conv1.weight" not in backbone or "bn1.running_var" not in backbone:
        return None
    variance = backbone["bn1.running_var"].float()
    if (variance - 1).abs().max() < 1e-3:
        return None
    gain = variance / backbone["conv1.weight"].float().flatten(1).square().sum(1)
    return bool(gain.nanmedian() > 100)
