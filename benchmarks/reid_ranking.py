"""Ranking against torchreid's Python evaluation, and re-ranking, at Market-1501's size.

python benchmarks/reid_ranking.py
"""

import time

import numpy as np
import torch

from acshift_mm.compat.torchreid_layouts import reid_module
from acshift_mm.engine.device import peak_memory_mb
from acshift_mm.tasks.reid.crops import Crop
from acshift_mm.tasks.reid.ranking import distance_rows, score_queries
from acshift_mm.tasks.reid.reranking import reranked_rows
from acshift_mm.tasks.reid.settings import Evaluation


def side(centres: torch.Tensor, count: int) -> tuple[torch.Tensor, list[Crop]]:
    identities, cameras = torch.randint(len(centres), (count,)), torch.randint(6, (count,))
    crops = [Crop("", *pair) for pair in zip(identities.tolist(), cameras.tolist(), strict=True)]
    return centres[identities] + 1.3 * torch.randn(count, centres.shape[1]), crops


def main() -> None:
    torch.manual_seed(0)
    centres = torch.randn(750, 128)
    (queries, query), (held, gallery) = side(centres, 3368), side(centres, 15913)
    theirs = reid_module("metrics.rank").evaluate_py
    before, start = peak_memory_mb(), time.perf_counter()
    scores = score_queries(reranked_rows(queries, held, Evaluation(True)), query, gallery).means()
    print(f"re-ranked: {time.perf_counter() - start:.1f} s, mAP {scores['mAP']:.4f}")
    print(f"peak memory: {peak_memory_mb()} MB, of which {before} MB before")

    rows = list(distance_rows(queries, held))
    distances = np.concatenate(rows)
    labels = [np.array([crop[i] for crop in part]) for i in (1, 2) for part in (query, gallery)]
    start = time.perf_counter()
    scores = score_queries(rows, query, gallery).means()
    middle = time.perf_counter()
    mean_ap = theirs(distances, *labels, 50, False)[1]
    ours, others = middle - start, time.perf_counter() - middle
    print(f"ours {ours:.2f} s, mAP {scores['mAP']:.6f}; torchreid {others:.2f} s, {mean_ap:.6f}")


if __name__ == "__main__":
    main()
