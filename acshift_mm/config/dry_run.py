"""Build parts of a config on the ``meta`` device, to learn their shapes without computing."""

import copy
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from math import log2
from typing import NamedTuple

import torch
from mmengine.config import Config
from mmengine.registry import DefaultScope
from torch import Tensor, nn

from ..compat.missing_libraries import remedy
from ..errors import InputError
from ..messages import without_logging
from ..tree import Settings

_SIDE = 512


class FeatureMap(NamedTuple):
    """A feature map's channels and stride. ``stride`` is None for a vector per image."""

    channels: int
    stride: int | None


@contextmanager
def _trial(what: str) -> Iterator[None]:
    with without_logging(), warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
        warnings.simplefilter("ignore")
        try:
            yield
        except Exception as error:  # Another library's model can raise anything.
            cause = remedy(error) if isinstance(error, ImportError) else None
            first_line = str(error).strip().partition("\n")[0]
            raise InputError(cause or f"{what}: {type(error).__name__}: {first_line}") from error


def build(cfg: Config, part: Settings | Sequence[Settings], name: str) -> nn.Module:
    """Build ``part`` on the meta device with the config's library. An error calls it ``name``."""
    scope = cfg.get("default_scope") or "mmdet"
    with _trial(f"{name} does not build"), DefaultScope.overwrite_default_scope(scope):
        models = import_module(f"{scope}.registry").MODELS
        try:
            with torch.device("meta"):
                return models.build(copy.deepcopy(part)).to("meta")
        except (NotImplementedError, RuntimeError):  # Swin's constructor reads a tensor's value.
            return models.build(copy.deepcopy(part)).to("meta")


def _run(module: nn.Module, inputs: Tensor | tuple[Tensor, ...], name: str) -> list[FeatureMap]:
    with _trial(f"{name} does not run on the meta device"), torch.no_grad():
        module.eval()
        outputs = module(inputs)
        return [
            FeatureMap(x.shape[1], 2 ** round(log2(_SIDE / x.shape[2])) if x.ndim == 4 else None)
            for x in ([outputs] if isinstance(outputs, Tensor) else outputs)
        ]


def backbone_maps(backbone: nn.Module, image_channels: int) -> list[FeatureMap]:
    images = torch.empty(1, image_channels, _SIDE, _SIDE, device="meta")
    return _run(backbone, images, type(backbone).__name__)


def neck_maps(neck: nn.Module, maps: Sequence[FeatureMap]) -> list[FeatureMap]:
    shapes = [(1, channels, *(_SIDE // stride,) * 2) for channels, stride in maps if stride]
    return _run(neck, tuple(torch.empty(shape, device="meta") for shape in shapes), "The neck")
