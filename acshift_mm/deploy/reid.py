"""What ``load``, ``infer`` and ``export`` do with a re-ID model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import tee
from pathlib import Path
from typing import cast

import numpy as np
import torch
from mmengine.config import Config
from PIL.Image import Image
from torch import Tensor, nn

from ..checkpoint.known_weights import RGB
from ..config.job import Job
from ..config.loading import section
from ..data.given_images import Picture, to_rgb_image
from ..data.image_check import check_images, spread
from ..data.image_files import list_images
from ..data.images import read_image, to_bgr
from ..data.split import DEFAULT_SHARE
from ..data.video_names import is_video
from ..errors import InputError
from ..files import write_json
from ..messages import say
from ..output import Output
from ..saved.model import SavedModel
from ..tasks.reid import matches as ranking
from ..tasks.reid.crops import Crop
from ..tasks.reid.folders import read_splits
from ..tasks.reid.identities import named_crop
from ..tasks.reid.loaders import plain_transform
from ..tasks.reid.model import ReidModel, trained_model
from ..tasks.reid.settings import Data, Evaluation
from ..tasks.reid.splitting import at_share, hold_out
from .exportable import Exportable
from .inference import Inference
from .metadata import pixel_notes
from .predictor import Predictor
from .runtime import OnnxNetwork

FLAGS = ("gallery", "top_k")
_EMBEDDINGS, _MATCHES = "embeddings.npz", "matches.json"
# Data workers pay only from so many images on, and start anew for each such chunk.
_CHUNK = 1024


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
        return ranking.embed(
            self.model, crops, partial(_read, pictures), self.data, False, self.device
        )

    def predict(self, pictures: Sequence[Picture]) -> list[np.ndarray]:
        return list(self.embed(pictures).numpy())


def _same_file(a: Crop, b: Crop) -> bool:
    return Path(a.name).samefile(b.name)


def _write_embeddings(model: Embedder, images: list[Path], output: Output) -> Tensor:
    """Compute, save and return the embeddings. An error or a stop saves the finished ones."""
    parts: list[Tensor] = []
    size = _CHUNK if model.data.workers else 32
    try:
        for start in range(0, len(images), size):
            parts.append(model.embed(images[start : start + size]))
    finally:
        if parts:
            done = torch.cat(parts)
            with output.writing(_EMBEDDINGS) as partial, partial.open("wb") as file:
                np.savez(file, images=list(map(str, images[: len(done)])), embeddings=done.numpy())
            say(f"{len(done)} embeddings of {done.shape[1]} numbers are in {output.path}")
    return done


def infer(cfg: Config, saved: SavedModel, request: Inference, device: str) -> None:
    if video := next(filter(is_video, request.images), None):
        raise InputError(f"{video} is a video, and a re-ID model takes crops of one person each.")
    folder, groups = request.out_dir, (request.images, list_images(request.gallery))
    query, gallery = ([named_crop(p) or Crop(str(p), 0, 0) for p in paths] for paths in groups)
    check_images(images := [crop.name for crop in query + gallery], decode=True)
    with Output(folder, [_EMBEDDINGS, _MATCHES, ranking.PICTURE], images) as output:
        workers = section(Data, cfg, "data").workers if len(images) > _CHUNK else 0
        model = Embedder(cfg, saved, device, workers)
        queries = _write_embeddings(model, groups[0], output)
        if gallery:
            settings = section(Evaluation, cfg, "evaluation")
            rows = ranking.final_rows(queries, model.embed(groups[1]), settings)
            _write_matches(rows, query, gallery, request)


def _write_matches(
    chunks: Iterator[np.ndarray], query: list[Crop], gallery: list[Crop], request: Inference
) -> None:
    folder = request.out_dir
    first, every = tee(chunks)
    drawn = None
    if all(named_crop(Path(crop.name)) for crop in query + gallery):
        shown = query[: ranking.PICTURE_ROWS]
        drawn = ranking.nearest(first, shown, gallery, request.top_k, ranking.is_not_scored)
    del first  # Or it would hold every chunk.
    matches = ranking.nearest(every, query, gallery, request.top_k, _same_file)
    results = [
        dict(query=crop.name, matches=[dict(image=c.name, distance=d) for c, d in found])
        for crop, found in matches
    ]
    write_json(folder / _MATCHES, results)
    ranking.draw(drawn or matches, read_image, folder / ranking.PICTURE, labelled=bool(drawn))
    say(f"matches.json and matches.jpg are in {folder}")
    if not drawn:
        say("To have right and wrong matches marked, name all images IDENTITY_cCAMERA…")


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
