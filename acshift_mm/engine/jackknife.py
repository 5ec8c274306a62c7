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
    """``items`` is a hash of the test items. ``scores`` has, per metric, a value for each group."""

    items: str
    scores: dict[str, list[float]]


def groups_of(owners: np.ndarray) -> np.ndarray:
    """Each item's group, from 0. One owner's items, such as a person's queries, stay together."""
    return np.unique(owners, return_inverse=True)[1] % GROUPS


def jackknife(names: Iterable[object], scores: Mapping[str, list[float]]) -> Jackknife:
    """A metric is omitted where leaving a group out can leave nothing to score."""
    items = hashlib.sha256(repr(list(names)).encode()).hexdigest()[:16]
    defined = {k: v for k, v in scores.items() if len(v) > 1 and np.isfinite(v).all()}
    return Jackknife(items=items, scores=defined)


def left_out_means(values: np.ndarray, owners: np.ndarray) -> list[float]:
    groups = groups_of(owners)
    sums, counts = np.bincount(groups, values), np.bincount(groups)
    return ((sums.sum() - sums) / (len(groups) - counts)).tolist() if len(counts) > 1 else []
