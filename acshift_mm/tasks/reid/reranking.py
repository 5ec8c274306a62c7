"""k-reciprocal re-ranking (Zhong et al. 2017) on sparse matrices, in memory linear in images."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from .ranking import distance_rows
from .settings import Evaluation


def _scaled_rows(some: Tensor, everyone: Tensor) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield each chunk's slice and squared distances, as fractions of each row's largest."""
    start = 0
    for rows in distance_rows(some, everyone):
        rows = np.square(rows)
        yield slice(start, start + len(rows)), rows / rows.max(1, keepdims=True).clip(1e-30)
        start += len(rows)


def _neighbours(features: Tensor, count: int) -> np.ndarray:
    """Return each image's ``count`` nearest neighbours, itself first, even among copies."""
    nearest = []
    for span, rows in _scaled_rows(features, features):
        np.fill_diagonal(rows[:, span], -1)
        nearest.append(torch.from_numpy(rows).topk(min(count, len(features)), largest=False)[1])
    return torch.cat(nearest).numpy()


def _graph(nearest: np.ndarray) -> sparse.csr_array:
    size, width = nearest.shape
    parts = (np.ones(nearest.size), nearest.flatten(), width * np.arange(size + 1))
    return sparse.csr_array(parts, shape=(size, size))


def _encode(features: Tensor, k1: int, k2: int) -> sparse.csr_array:
    """Encode images as weights over expanded reciprocal neighbours (Equations 3, 4, 7, 11)."""
    nearest = _neighbours(features, max(k1 + 1, k2))
    wide, close = (_graph(nearest[:, : k + 1]) for k in (k1, round(k1 / 2)))
    wide, close = wide * wide.T, close * close.T
    shared = ((wide @ close.T) * wide).tocoo()
    shared.data = (shared.data > 2 / 3 * close.sum(1)[shared.col]).astype(float)
    codes = (wide + shared @ close).tocsr()
    codes.eliminate_zeros()
    for span, rows in _scaled_rows(features, features):
        bounds = codes.indptr[span.start : span.stop + 1]
        owners, entries = np.repeat(range(len(rows)), np.diff(bounds)), slice(*bounds[[0, -1]])
        weights = np.exp(-rows[owners, codes.indices[entries]])
        codes.data[entries] = weights / np.bincount(owners, weights)[owners]
    return _graph(nearest[:, :k2]) @ codes / min(k2, len(features))


def reranked_rows(queries: Tensor, gallery: Tensor, settings: Evaluation) -> Iterator[np.ndarray]:
    """Yield the re-ranked distances to the gallery, some queries at a time."""
    everyone, count = torch.cat([queries, gallery]), len(queries)
    codes = _encode(everyone, settings.k1, settings.k2)
    columns = codes[count:].tocsc()
    for span, rows in _scaled_rows(queries, everyone):
        rows = rows[:, count:] * settings.original_weight
        for row, query in zip(rows, range(span.start, span.stop), strict=True):
            entries = slice(*codes.indptr[query : query + 2])
            others = columns[:, codes.indices[entries]]
            own = np.repeat(codes.data[entries], np.diff(others.indptr))
            common = np.bincount(others.indices, np.minimum(own, others.data), len(gallery))
            row += (1 - settings.original_weight) * (1 - common / (2 - common))
        yield rows
