"""A trained re-ID model on images, in PyTorch or from its ONNX file."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
from mmengine.config import Config
from PIL.Image import Image
from torch import Tensor

from ...config.loading import section
from ...data.given_images import Picture, to_rgb_image
from ...saved.model import SavedModel
from ...tasks.reid.crops import Crop
from ...tasks.reid.loaders import plain_transform
from ...tasks.reid.matches import embed
from ...tasks.reid.model import ReidModel, trained_model
from ...tasks.reid.settings import Data
from ..predictor import Predictor


def _read(pictures: Sequence[Picture], index: str) -> Image:
    return to_rgb_image(pictures[int(index)])


class Embedder(Predictor[np.ndarray]):
    """A re-ID model that gives each image an embedding, to compare by Euclidean distance."""

    def __init__(self, cfg: Config, saved: SavedModel, device: str, workers: int = 0) -> None:
        self.data = replace(section(Data, cfg, "data"), workers=workers)
        self.model, self.classes = trained_model(cfg, saved, device), []
        self.device = device

    def network_input(self, picture: Picture) -> Tensor:
        return plain_transform(self.data)(to_rgb_image(picture))[None]

    def backbone_input(self, picture: Picture) -> Tensor:
        return cast(ReidModel, self.model).backbone_input(self.network_input(picture))

    def embed(self, pictures: Sequence[Picture]) -> Tensor:
        crops = [Crop(str(index), 0, 0) for index in range(len(pictures))]
        return embed(self.model, crops, partial(_read, pictures), self.data, False, self.device)

    def predict(self, pictures: Sequence[Picture]) -> list[np.ndarray]:
        return list(self.embed(pictures).numpy())
