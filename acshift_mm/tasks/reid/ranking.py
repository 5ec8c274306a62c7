"""Rank-k and mAP by the single-query rule, in chunks of bounded size."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .crops import Crop

RANKS = (1, 5, 10)
CHUNK = 2**20  # Distances held at once.


def distance_rows(queries: Tensor, gallery: Tensor) -> Iterator[np.ndarray]:
    """Yield the Euclidean distances to the gallery, some queries at a time."""
    # From the centre, the matrix product keeps small distances between long vectors.
    centre = gallery.mean(0)
    gallery = gallery - centre
    lengths = gallery.square().sum(1)
    for part in (queries - centre).split(max(CHUNK // len(gallery), 1)):
        squares = torch.addmm(lengths, part, gallery.T, alpha=-2)
        yield squares.add_(part.square().sum(1, keepdim=True)).clamp_(min=0).sqrt_().numpy()


def _places(distances: np.ndarray, same: np.ndarray, junk: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each true match's query and place from 0. Ties go by the gallery's order.

    Sorting values is far quicker than sorting indices, so each distance, its index and whether
    it is a match are packed into one integer that sorts as the distance does.
    """
    bits = np.ascontiguousarray(distances, np.float32).view(np.int32)
    keys = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).astype(np.int64)
    keys <<= 32
    keys |= 2 * np.arange(keys.shape[1])
    keys |= same
    keys[junk] = np.iinfo(np.int64).max - 1
    keys.sort()
    return np.divmod(np.flatnonzero((keys & 1).astype(bool)), keys.shape[1])


class QueryScores(NamedTuple):
    """The index, the identity and the value of each metric, for each query that has a match."""

    queries: np.ndarray
    identities: np.ndarray
    values: dict[str, np.ndarray]

    def means(self) -> dict[str, float]:
        return {metric: float(values.mean()) for metric, values in self.values.items()}


def score_queries(
    rows: Iterable[np.ndarray], query: Sequence[Crop], gallery: Sequence[Crop]
) -> QueryScores:
    """Score each query that has a match, leaving out its own identity from its own camera."""
    asked, held = (np.array([crop[1:] for crop in crops]).T.copy() for crops in (query, gallery))
    scored, firsts, aps, start = [], [], [], 0
    for distances in rows:
        identities, cameras = asked[:, start : start + len(distances), None]
        same = identities == held[0]
        owners, places = _places(distances, same, same & (cameras == held[1]))
        matched, begins, counts = np.unique(owners, return_index=True, return_counts=True)
        found = np.arange(len(owners)) - np.repeat(begins, counts) + 1
        scored.append(start + matched)
        start += len(distances)
        firsts.append(places[begins])
        aps.append(np.bincount(owners, found / (places + 1))[matched] / counts)
    values = {f"rank{k}": np.concatenate(firsts) < k for k in RANKS}
    queries = np.concatenate(scored)
    return QueryScores(queries, asked[0, queries], values | {"mAP": np.concatenate(aps)})
