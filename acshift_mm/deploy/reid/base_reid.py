"""What ``load``, ``infer`` and ``export`` do with mmdet's ``BaseReID``."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial

import numpy as np
import torch
from mmcv.transforms import Compose
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.model import BaseModel
from mmengine.registry import DefaultScope
from torch import Tensor, nn

from ...config.job import Job
from ...config.pipelines import loader_in, with_our_loader
from ...data.given_images import Picture
from ...errors import InputError
from ...saved.model import SavedModel
from ...saved.pipeline import is_image_step, pipeline_of
from ..exportable import Exportable
from ..inference import Inference
from ..metadata import config_to_run, input_notes
from ..predictor import Predictor, prepared
from ..runtime import OnnxNetwork
from .results import write_results

FLAGS = ("gallery", "top_k")


class _OnnxReid(BaseModel):
    def __init__(self, cfg: Config, network: OnnxNetwork) -> None:
        super().__init__(cfg.model.get("data_preprocessor"))
        self.network = network

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs)


class BaseReidEmbedder(Predictor[np.ndarray]):
    def __init__(
        self, cfg: Config, saved: SavedModel, device: str, score_thr: float | None = None
    ) -> None:
        steps, self.classes = list(filter(is_image_step, pipeline_of(cfg))), []
        with DefaultScope.overwrite_default_scope("mmdet"), saved.building():
            self._reading = loader_in(steps).reading
            self._pipelines = [Compose(with_our_loader(steps, arrays)) for arrays in (False, True)]
            build = partial(MODELS.build, deepcopy(cfg.model))
            self.model: BaseModel = saved.network(build, cfg, device)

    def network_input(self, picture: Picture) -> Tensor:
        pixels = torch.tensor(prepared(picture, *self._pipelines)["img"]).permute(2, 0, 1)
        # In the shape that mmdet's loader gives, on which the order of the channels depends.
        batch = dict(inputs=[pixels[None]], data_samples=[{}])
        return self.model.data_preprocessor(batch)["inputs"][0]

    @torch.no_grad()
    def predict(self, pictures: Sequence[Picture]) -> list[np.ndarray]:
        return [self.model(self.network_input(picture))[0].cpu().numpy() for picture in pictures]


predictor, from_onnx = BaseReidEmbedder, _OnnxReid


def infer(cfg: Config, saved: SavedModel, request: Inference, device: str) -> None:
    write_results(cfg, request, partial(BaseReidEmbedder, cfg, saved, device))


@torch.no_grad()
def exportable(cfg: Config, saved: SavedModel) -> Exportable:
    """Return the model with a pooling that takes any size. mmdet's window fits only its own."""
    embedder = BaseReidEmbedder(cfg, saved, "cpu")
    model, images = embedder.model, embedder.network_input(np.zeros((128, 64, 3), np.uint8))
    if isinstance(pooling := getattr(getattr(model, "neck", None), "gap", None), nn.AvgPool2d):
        if model.backbone(images)[-1].shape[2:] != pooling.kernel_size:
            raise InputError("This model pools a part of its maps. Export it with --backbone-only.")
        model.neck.gap = nn.AdaptiveAvgPool2d(1)
    return Exportable(model, ["embeddings"], input_notes(cfg), config_to_run(cfg))


def training_images(cfg: Config, job: Job, count: int) -> list[Picture]:
    raise InputError("--int8 does not apply to mmdet's BaseReID. Leave it out.")
