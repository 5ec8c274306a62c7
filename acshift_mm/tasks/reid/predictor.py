"""A trained re-ID model on images, in PyTorch or from its ONNX file."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
from mmengine.config import Config
from PIL.Image import Image
from torch import Tensor, nn

from ...checkpoint.known_weights import RGB
from ...checkpoint.read import Checkpoint
from ...config.loading import section
from ...config.metadata import pixel_notes
from ...data.given_images import Picture, to_rgb_image
from ...engine.exportable import Exportable
from ...engine.predictor import Predictor
from ...engine.runtime import OnnxNetwork
from .adapter import load
from .crops import Crop
from .loaders import plain_transform
from .matches import embed
from .model import ReidModel
from .settings import Data


def network_of(cfg: Config, checkpoint: Checkpoint, device: str) -> nn.Module:
    if checkpoint.onnx:
        return OnnxNetwork(checkpoint.onnx, device)
    return load(cfg.model, checkpoint).to(device)


def _read(pictures: Sequence[Picture], index: str) -> Image:
    return to_rgb_image(pictures[int(index)])


class Embedder(Predictor[np.ndarray]):
    """Each image gives its embedding. Compare two by their Euclidean distance."""

    def __init__(self, cfg: Config, checkpoint: Checkpoint, device: str, workers: int = 0) -> None:
        self.data = replace(section(Data, cfg, "data"), workers=workers)
        self.model, self.classes = network_of(cfg, checkpoint, device), []
        self.device = "cpu" if checkpoint.onnx else device

    def network_input(self, picture: Picture) -> Tensor:
        return plain_transform(self.data)(to_rgb_image(picture))[None]

    def backbone_input(self, picture: Picture) -> Tensor:
        return cast(ReidModel, self.model).backbone_input(self.network_input(picture))

    def embed(self, pictures: Sequence[Picture]) -> Tensor:
        crops = [Crop(str(index), 0, 0) for index in range(len(pictures))]
        return embed(self.model, crops, partial(_read, pictures), self.data, False, self.device)

    def predict(self, pictures: Sequence[Picture]) -> list[np.ndarray]:
        return list(self.embed(pictures).numpy())


def exportable(cfg: Config, checkpoint: Checkpoint) -> Exportable:
    size = section(Data, cfg, "data").size
    # The model converts its input to what its backbone wants.
    notes = pixel_notes(RGB) | dict(
        resize=dict(size=size, interpolation="bilinear", antialias=True)
    )
    config = dict(task="reid", model=cfg.model, data=dict(size=size))
    config["evaluation"] = cfg.get("evaluation")
    return Exportable(load(cfg.model, checkpoint), ["embeddings"], notes, Config(config).to_dict())
