"""The 95% interval of a difference between two contenders, over seeds and test items."""

import numpy as np
from scipy import stats


def _quantile(count: int) -> float:
    return float(stats.t.ppf(0.975, count - 1))


def margin(
    differences: np.ndarray, left_out: np.ndarray | None = None, spread: float | None = None
) -> float:
    """Return the interval's half-width around the mean of two or more paired ``differences``.

    Args:
        differences: One per seed.
        left_out: Seeds × groups: the same differences with each group of test items left out.
            Without them, this is the paired t interval, which holds for these test items only.
        spread: The differences' standard deviation, where their own cannot be trusted.
    """
    seeds = len(differences)
    over_seeds = _quantile(seeds) * (spread / seeds**0.5 if spread else stats.sem(differences))
    if left_out is None:
        return float(over_seeds)
    # An item's luck with one seed is in the seeds' spread already. What more seeds would not
    # average away is the luck that they all share: the jackknife's covariance between two seeds.
    groups = left_out.shape[1]
    covariances = np.cov(left_out) * (groups - 1) ** 2 / groups
    shared = max(covariances[~np.eye(seeds, dtype=bool)].mean(), 0)
    # Each part keeps its own degrees of freedom, which errs on the wide side.
    return float(np.hypot(over_seeds, _quantile(groups) * shared**0.5))
