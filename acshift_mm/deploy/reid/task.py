"""What ``load``, ``infer`` and ``export`` do with a re-ID model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
from mmengine.config import Config
from PIL.Image import Image
from torch import Tensor, nn

from ...checkpoint.known_weights import RGB
from ...config.job import Job
from ...config.loading import section
from ...data.given_images import Picture, to_rgb_image
from ...data.image_check import spread
from ...data.images import to_bgr
from ...data.split import DEFAULT_SHARE
from ...saved.model import SavedModel
from ...tasks.reid.crops import Crop
from ...tasks.reid.folders import read_splits
from ...tasks.reid.loaders import plain_transform
from ...tasks.reid.matches import embed
from ...tasks.reid.model import ReidModel, trained_model
from ...tasks.reid.settings import Data
from ...tasks.reid.splitting import at_share, hold_out
from ..exportable import Exportable
from ..inference import Inference
from ..metadata import pixel_notes
from ..predictor import Predictor
from ..runtime import OnnxNetwork
from .results import CHUNK, write_results

FLAGS = ("gallery", "top_k")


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

    def predict(self, pictures: Sequence[Picture]) -> list[np.ndarray]:
        crops = [Crop(str(index), 0, 0) for index in range(len(pictures))]
        data = self.data if len(pictures) >= CHUNK else replace(self.data, workers=0)
        read = partial(_read, pictures)
        return list(embed(self.model, crops, read, data, False, self.device).numpy())


def infer(cfg: Config, saved: SavedModel, request: Inference, device: str) -> None:
    workers = section(Data, cfg, "data").workers
    write_results(cfg, request, partial(Embedder, cfg, saved, device, workers))


def predictor(cfg: Config, saved: SavedModel, device: str, score_thr: float | None) -> Embedder:
    return Embedder(cfg, saved, device)


def from_onnx(cfg: Config, network: OnnxNetwork) -> nn.Module:
    return network


def exportable(cfg: Config, saved: SavedModel) -> Exportable:
    size = section(Data, cfg, "data").size
    # The model converts its input to what its backbone wants.
    resize = dict(size=size, interpolation="bilinear", antialias=True)
    notes = pixel_notes(RGB) | dict(resize=resize)
    config = dict(task="reid", model=cfg.model, data=dict(size=size))
    config["evaluation"] = cfg.get("evaluation")
    model = trained_model(cfg, saved, "cpu")
    return Exportable(model, ["embeddings"], notes, Config(config).to_dict())


def training_images(cfg: Config, job: Job, count: int) -> list[Picture]:
    data = section(Data, cfg, "data")
    splits = read_splits(job.data_root or Path(), data.variant, training=True)
    splits = splits if splits.query else at_share(splits, job.split or DEFAULT_SHARE)
    crops = (hold_out(splits, data.held_out) if data.held_out else splits).train
    return [to_bgr(splits.read(crop.name)) for crop in spread(crops, count)]
