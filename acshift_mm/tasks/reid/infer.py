"""Embed image files, and find each one's matches in a gallery."""

from itertools import tee
from pathlib import Path

import numpy as np
from mmengine.config import Config

from ...checkpoint.read import Checkpoint
from ...config.loading import section
from ...data.image_check import check_images
from ...data.image_files import list_images
from ...data.images import read_image
from ...data.video import is_video
from ...engine.inference import Inference
from ...errors import InputError
from ...files import atomic, write_json
from ...messages import say
from .crops import Crop
from .folders import named_crop
from .matches import PICTURE_ROWS, draw, final_rows, is_not_scored, nearest
from .predictor import Embedder
from .settings import Data, Evaluation


def _same_file(a: Crop, b: Crop) -> bool:
    return Path(a.name).samefile(b.name)


def infer(cfg: Config, checkpoint: Checkpoint, request: Inference, device: str) -> None:
    if video := next(filter(is_video, request.images), None):
        raise InputError(f"{video} is a video, and a re-ID model takes crops of one person each.")
    model = Embedder(cfg, checkpoint, device, section(Data, cfg, "data").workers)
    folder, groups = request.out_dir, (request.images, list_images(request.gallery))
    query, gallery = ([named_crop(p) or Crop(str(p), 0, 0) for p in paths] for paths in groups)
    check_images([crop.name for crop in query + gallery], decode=True)
    queries = model.embed(groups[0])
    with atomic(folder / "embeddings.npz") as partial, partial.open("wb") as file:
        np.savez(file, images=[crop.name for crop in query], embeddings=queries.numpy())
    say(f"{len(query)} embeddings of {queries.shape[1]} numbers are in {folder}/embeddings.npz")
    if not gallery:
        return
    chunks = final_rows(queries, model.embed(groups[1]), section(Evaluation, cfg, "evaluation"))
    first, every = tee(chunks)
    drawn = None
    if all(named_crop(path) for paths in groups for path in paths):
        drawn = nearest(first, query[:PICTURE_ROWS], gallery, request.top_k, is_not_scored)
    del first  # Or it would hold every chunk.
    matches = nearest(every, query, gallery, request.top_k, _same_file)
    results = [
        dict(query=crop.name, matches=[dict(image=c.name, distance=d) for c, d in found])
        for crop, found in matches
    ]
    write_json(folder / "matches.json", results)
    draw(drawn or matches, read_image, folder / "matches.jpg", labelled=bool(drawn))
    say(f"matches.json and matches.jpg are in {folder}")
    if not drawn:
        say("To have right and wrong matches marked, name all images IDENTITY_cCAMERA…")
