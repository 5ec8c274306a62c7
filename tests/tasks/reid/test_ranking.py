from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from acshift_mm.compat.torchreid_layouts import reid_module
from acshift_mm.tasks.reid import ranking
from acshift_mm.tasks.reid.crops import Crop
from acshift_mm.tasks.reid.ranking import distance_rows, score_queries
from acshift_mm.tasks.reid.reranking import reranked_rows
from acshift_mm.tasks.reid.settings import Evaluation

seeds = st.integers(0, 10**6)


def crops(random, count):
    return [Crop("", *random.integers(0, (6, 3)).tolist()) for _ in range(count)]


@given(seeds, st.integers(1, 20), st.integers(25, 90), st.integers(1, 4))
def test_ranks_and_map_equal_torchreids(seed, queries, size, chunks):
    random = np.random.default_rng(seed)
    query, gallery = crops(random, queries), crops(random, size)
    assume(any(q.identity == g.identity and q != g for q in query for g in gallery))
    distances = random.normal(size=(queries, size)).astype(np.float32)
    labels = [np.array([crop[i] for crop in side]) for i in (1, 2) for side in (query, gallery)]
    cmc, mean_ap = reid_module("metrics").evaluate_rank(distances, *labels, max_rank=10)
    expected = dict(rank1=cmc[0], rank5=cmc[4], rank10=cmc[9], mAP=mean_ap)
    assert score_queries(
        np.array_split(distances, chunks), query, gallery
    ).means() == pytest.approx(expected)


def test_a_tiny_gallery_by_hand():
    query = [Crop("", 1, 1), Crop("", 3, 1)]
    gallery = [Crop("", 1, 1), Crop("", 2, 2), Crop("", 1, 2), Crop("", 3, 1), Crop("", 1, 3)]
    distances = np.array([[0, 1, 2, 3, 4], [4, 3, 2, 0, 1]], np.float32)
    expected = dict(rank1=0, rank5=1, rank10=1, mAP=(1 / 2 + 2 / 4) / 2)
    assert score_queries([distances], query, gallery).means() == expected


def test_collapsed_embeddings_score_as_chance():
    query, gallery = ([Crop("", i, camera) for i in range(20)] for camera in (1, 2))
    features = torch.ones(20, 4)
    for rows in (
        distance_rows(features, features),
        reranked_rows(features, features, Evaluation()),
    ):
        assert score_queries(rows, query, gallery).means()["rank1"] == 1 / 20


def test_small_distances_between_long_vectors():
    a, b = (1000 + torch.randn(count, 8) for count in (3, 40))
    expected = torch.cdist(a.double(), b.double())
    np.testing.assert_allclose(np.concatenate(list(distance_rows(a, b))), expected, atol=1e-3)


@given(seeds, st.integers(1, 12), st.integers(2, 50), st.integers(1, 20), st.integers(1, 6))
def test_reranking_equals_torchreids(seed, queries, size, k1, k2):
    torch.manual_seed(seed)
    q, g = torch.randn(queries, 5), torch.randn(size, 5)
    parts = [torch.cdist(a.double(), b.double()).numpy() for a, b in ((q, g), (q, q), (g, g))]
    expected = reid_module("utils").re_ranking(*parts, k1, k2, 0.3)
    with mock.patch.object(ranking, "CHUNK", 200):
        actual = np.concatenate(list(reranked_rows(q, g, Evaluation(True, k1, k2))))
    np.testing.assert_allclose(actual, expected, atol=1e-5)
