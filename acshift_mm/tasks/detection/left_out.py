"""COCO's AP with each group of images left out, from matches that pycocotools has made."""

import copy
import math
from contextlib import redirect_stdout

import numpy as np
from pycocotools.cocoeval import COCOeval

from ...engine.jackknife import groups_of


def left_out_aps(evaluated: COCOeval, cap: int) -> list[float]:
    """Over objects of all sizes, with ``cap`` detections of a class in an image."""
    part, params = copy.copy(evaluated), copy.deepcopy(evaluated.params)
    params.areaRng, params.maxDets = params.areaRng[:1], [cap]
    groups, aps = groups_of(np.array(params.imgIds)), []
    # The matches are listed by class, by size and by image.
    matches = np.array(evaluated.evalImgs, object).reshape(-1, len(groups))
    for group in np.unique(groups):
        part.evalImgs = np.where(groups == group, np.array(None), matches).ravel().tolist()
        with redirect_stdout(None):
            part.accumulate(params)
        precision = part.eval["precision"][part.eval["precision"] > -1]
        aps.append(float(precision.mean()) if precision.size else math.nan)
    return aps
