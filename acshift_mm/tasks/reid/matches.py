"""Embeddings, each query's nearest gallery images, and a picture of them."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageOps
from torch import Tensor, nn

from ...checkpoint.write import all_finite
from ...engine.precision import autocast
from ...errors import InputError
from ...files import save_picture
from .crops import JUNK, Crop
from .loaders import plain_loader
from .ranking import distance_rows
from .reranking import reranked_rows
from .settings import Data, Evaluation

Matches = list[tuple[Crop, list[tuple[Crop, float]]]]
PICTURE, PICTURE_ROWS = "matches.jpg", 20
_CELL = (64, 128)
# By whether a match is right: its colour, and a tick or a cross for those who cannot tell those.
_MARKS = {
    True: ("green", [[3, 10, 8, 15, 16, 4]]),
    False: ("red", [[4, 4, 15, 15], [4, 15, 15, 4]]),
}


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


def is_not_scored(query: Crop, other: Crop) -> bool:
    """Return whether ``other`` is junk, or too easy: the query's person from the same camera."""
    return other[1:] == query[1:] or other.identity == JUNK


def _cell(image: Image.Image, colour: str, strokes: Sequence[list[int]] = ()) -> Image.Image:
    cell = ImageOps.expand(image.resize(_CELL), 3, colour)
    if strokes:
        pen = ImageDraw.Draw(cell)
        pen.rectangle((0, 0, 19, 19), colour)
        for stroke in strokes:
            pen.line(stroke, "white", 3)
    return cell


def draw(matches: Matches, read: Callable, path: Path, labelled: bool) -> None:
    """Save a picture with a row per query, itself first. Mark labelled matches right or wrong."""
    matches, (width, height) = matches[:PICTURE_ROWS], (side + 10 for side in _CELL)
    columns = 1 + max(len(found) for _, found in matches)
    sheet = Image.new("RGB", (columns * width + 20, len(matches) * height), "white")
    for row, (query, found) in enumerate(matches):
        sheet.paste(_cell(read(query.name), "black"), (0, row * height))
        for column, (crop, _) in enumerate(found, 1):
            mark = _MARKS[crop.identity == query.identity] if labelled else ("grey", [])
            sheet.paste(_cell(read(crop.name), *mark), (column * width + 20, row * height))
    save_picture(path, sheet)
