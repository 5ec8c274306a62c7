"""How near a stranger comes to a gallery: the distance within which a match is given a name."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from .ranking import distance_rows

# The share of strangers that may be given a name.
FALSE_NAMES = 0.05
_MOST_QUERIES = 4000


def _doublings(photos: int) -> int:
    return (photos - 1).bit_length()


def max_distances(
    queries: Tensor, gallery: Tensor, query_ids: Sequence[int], gallery_ids: Sequence[int]
) -> list[float]:
    """Return the thresholds for galleries of 1, 2, 4, … photos, up to all of ``gallery``.

    Each query meets that many random photos of other people. ``FALSE_NAMES`` of the queries then
    come nearer to one than the threshold. The list is empty where there is only one person.
    """
    step, held = -(-len(queries) // _MOST_QUERIES), np.array(gallery_ids)
    sizes, random = 2 ** np.arange(_doublings(len(held)) + 1), np.random.default_rng(0)
    rows = (row for chunk in distance_rows(queries[::step], gallery) for row in chunk)
    nearest = []
    for row, identity in zip(rows, query_ids[::step], strict=True):
        if len(others := random.permutation(row[held != identity])):
            nearest.append(np.minimum.accumulate(others)[sizes.clip(max=len(others)) - 1])
    return np.quantile(nearest, FALSE_NAMES, axis=0, method="lower").tolist() if nearest else []


def for_gallery(thresholds: Sequence[float], photos: int) -> float:
    """Return the threshold for the next larger gallery, or else for the largest."""
    return thresholds[min(_doublings(photos), len(thresholds) - 1)]
