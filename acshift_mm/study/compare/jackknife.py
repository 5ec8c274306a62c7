"""A run's scores with each group of test items left out in turn.

How far these differ shows how much a score owes to the choice of test items. That holds also for a
score that is no mean over items, such as COCO's AP.
"""

import hashlib
from collections.abc import Iterable, Mapping
from typing import TypedDict

import numpy as np

GROUPS = 50


class Jackknife(TypedDict):
    """A hash of the test ``items``, and per metric the ``scores`` with each group left out."""

    items: str
    scores: dict[str, list[float]]


def groups_of(owners: np.ndarray) -> np.ndarray:
    """Return each item's group, from 0. One owner's items, such as queries, stay together."""
    return np.unique(owners, return_inverse=True)[1] % GROUPS


def jackknife(names: Iterable[object], scores: Mapping[str, list[float]]) -> Jackknife:
    """Build the record, without metrics for which leaving a group out leaves nothing to score."""
    items = hashlib.sha256(repr(list(names)).encode()).hexdigest()[:16]
    defined = {k: v for k, v in scores.items() if len(v) > 1 and np.isfinite(v).all()}
    return Jackknife(items=items, scores=defined)


def left_out_means(values: np.ndarray, owners: np.ndarray) -> list[float]:
    groups = groups_of(owners)
    sums, counts = np.bincount(groups, values), np.bincount(groups)
    return ((sums.sum() - sums) / (len(groups) - counts)).tolist() if len(counts) > 1 else []
