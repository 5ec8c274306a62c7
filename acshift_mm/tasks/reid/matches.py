"""Embeddings, each query's nearest gallery images, and a picture of them."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn

from ...checkpoint.write import all_finite
from ...engine.precision import autocast
from ...errors import InputError
from ...files import save_picture
from .crops import Crop
from .loaders import plain_loader
from .ranking import distance_rows
from .reranking import reranked_rows
from .settings import Data, Evaluation

Matches = list[tuple[Crop, list[tuple[Crop, float]]]]
PICTURE_ROWS = 20
_CELL = (64, 128)


@torch.no_grad()
def embed(
    model: nn.Module, crops: list[Crop], read: Callable, data: Data, amp: bool, device: str
) -> Tensor:
    model.eval()
    with autocast(amp):
        batches = plain_loader(crops, read, data)
        features = torch.cat([model(batch["img"].to(device)).cpu() for batch in batches])
    if not all_finite([features]):
        raise InputError("The model gives NaN or infinite embeddings, which cannot be ranked.")
    return features


def final_rows(queries: Tensor, gallery: Tensor, settings: Evaluation) -> Iterator[np.ndarray]:
    if settings.rerank:
        return reranked_rows(queries, gallery, settings)
    return distance_rows(queries, gallery)


def nearest(
    chunks: Iterator[np.ndarray],
    query: Sequence[Crop],
    gallery: Sequence[Crop],
    count: int,
    skip: Callable[[Crop, Crop], bool],
) -> Matches:
    matches = []
    for crop, row in zip(query, (row for rows in chunks for row in rows), strict=False):
        found: list[tuple[Crop, float]] = []
        for index in row.argsort(kind="stable"):
            if len(found) == count:
                break
            if not skip(crop, gallery[index]):
                found.append((gallery[index], float(row[index])))
        matches.append((crop, found))
    return matches


def draw(matches: Matches, read: Callable, path: Path, labelled: bool) -> None:
    """A row per query, itself first. With labels, right matches are green and wrong ones red."""
    matches, (width, height) = matches[:PICTURE_ROWS], (side + 10 for side in _CELL)
    columns = 1 + max(len(found) for _, found in matches)
    sheet = Image.new("RGB", (columns * width + 20, len(matches) * height), "white")
    for row, (query, found) in enumerate(matches):
        for column, crop in enumerate([query, *(crop for crop, _ in found)]):
            verdict = "green" if crop.identity == query.identity else "red"
            frame = verdict if labelled and column else "grey" if column else "black"
            cell = ImageOps.expand(read(crop.name).resize(_CELL), 3, frame)
            sheet.paste(cell, (column * width + 20 * bool(column), row * height))
    save_picture(path, sheet)
