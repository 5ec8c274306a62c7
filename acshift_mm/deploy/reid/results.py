"""The files that ``infer`` writes for a re-ID model: embeddings, and matches in a gallery."""

from collections.abc import Callable, Iterator
from itertools import tee
from pathlib import Path

import numpy as np
import torch
from mmengine.config import Config
from torch import Tensor

from ...config.loading import section
from ...data.image_check import check_images
from ...data.image_files import list_images
from ...data.images import read_image
from ...data.video_names import is_video
from ...errors import InputError
from ...files import write_json
from ...messages import say
from ...output import Output
from ...tasks.reid import matches as ranking
from ...tasks.reid.crops import Crop
from ...tasks.reid.identities import named_crop
from ...tasks.reid.settings import Evaluation
from ..inference import Inference
from ..predictor import Predictor

_EMBEDDINGS, _MATCHES = "embeddings.npz", "matches.json"
# Data workers pay only from so many images on, and start anew for each such chunk.
CHUNK = 1024


def _same_file(a: Crop, b: Crop) -> bool:
    return Path(a.name).samefile(b.name)


def _write_embeddings(model: Predictor[np.ndarray], images: list[Path], output: Output) -> Tensor:
    """Compute, save and return the embeddings. An error or a stop saves the finished ones."""
    rows: list[np.ndarray] = []
    size = CHUNK if len(images) > CHUNK else 32
    try:
        for start in range(0, len(images), size):
            rows += model.predict(images[start : start + size])
    finally:
        if rows:
            done = np.stack(rows)
            with output.writing(_EMBEDDINGS) as partial, partial.open("wb") as file:
                np.savez(file, images=list(map(str, images[: len(done)])), embeddings=done)
            say(f"{len(done)} embeddings of {done.shape[1]} numbers are in {output.path}")
    return torch.from_numpy(done)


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


def write_results(
    cfg: Config, request: Inference, make_model: Callable[[], Predictor[np.ndarray]]
) -> None:
    if video := next(filter(is_video, request.images), None):
        raise InputError(
            f"{video} is a video, and a re-ID model takes crops of one person each. To find people "
            "in it, run a detector with --reid MODEL --gallery FOLDER."
        )
    folder, groups = request.out_dir, (request.images, list_images(request.gallery))
    query, gallery = ([named_crop(p) or Crop(str(p), 0, 0) for p in paths] for paths in groups)
    check_images(images := [crop.name for crop in query + gallery], decode=True)
    with Output(folder, [_EMBEDDINGS, _MATCHES, ranking.PICTURE], images) as output:
        queries = _write_embeddings(model := make_model(), groups[0], output)
        if gallery:
            held = torch.from_numpy(np.stack(model.predict(groups[1])))
            rows = ranking.final_rows(queries, held, section(Evaluation, cfg, "evaluation"))
            _write_matches(rows, query, gallery, request)
