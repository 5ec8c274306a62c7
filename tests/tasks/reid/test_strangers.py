"""The distance within which a match is given a name."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import acshift_mm
from acshift_mm.config.follow import config_for
from acshift_mm.deploy.opening import open_model
from acshift_mm.tasks.reid.strangers import FALSE_NAMES, for_gallery, max_distances
from tests.helpers import assert_same_weights, cli, opened, read_json


@pytest.mark.parametrize("photos", [1, 8, 64])
def test_one_in_twenty_new_strangers_comes_nearer_than_the_threshold(photos):
    ids = list(range(2000))
    thresholds = max_distances(points := torch.randn(2000, 8), points, ids, ids)
    nearest = (torch.randn(4000, photos, 8) - torch.randn(4000, 1, 8)).norm(dim=2).amin(1)
    named = (nearest < for_gallery(thresholds, photos)).float().mean()
    assert named == pytest.approx(FALSE_NAMES, abs=0.02)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=18))
def test_a_larger_gallery_needs_a_nearer_match_and_ones_own_photos_do_not_count(ids):
    points = torch.randn(len(ids), 4)
    thresholds = max_distances(points, points, ids, ids)
    pairs = [(a, b) for a in range(len(ids)) for b in range(a) if ids[a] != ids[b]]
    assert bool(thresholds) == bool(pairs) and thresholds == sorted(thresholds, reverse=True)
    if pairs:
        least = min(float((points[a] - points[b]).norm()) for a, b in pairs)
        assert for_gallery(thresholds, len(ids)) == pytest.approx(least, abs=1e-4)
        assert for_gallery(thresholds, 10**6) == thresholds[-1]


def test_a_model_keeps_the_thresholds_of_its_validation_data(trinet, people, tmp_path):
    stored = open_model(checkpoint := trinet / "iter_6.pth").record.max_distances
    assert stored == read_json(trinet / "metrics.json")["max_distances"]
    model, sides = acshift_mm.load(checkpoint), []
    for folder in ("query", "bounding_box_test"):
        paths = sorted(next(people.rglob(folder)).iterdir())
        sides.append(list(zip((p.name.split("_")[0] for p in paths), model(paths), strict=True)))
    nearest = [min(np.linalg.norm(a - b) for n, b in sides[1] if n != m) for m, a in sides[0]]
    assert stored[-1] == pytest.approx(min(nearest), rel=1e-3)
    assert cli("export", checkpoint, "--format", "safetensors", "--out", tmp_path / "shared") == 0
    assert (shared := open_model(tmp_path / "shared")).record.max_distances == stored
    config_for(shared, None, options={"model.flip": True})
    assert not shared.record.max_distances


def test_resuming_a_finished_run_adds_them(trinet, tiny_reid, people, tmp_path):
    content = opened(trinet / "iter_6.pth")
    stored = content["meta"]["acshift_mm"].pop("max_distances")
    torch.save(content, path := tmp_path / "iter_6.pth")
    assert cli("train", tiny_reid, "--data-root", people, "--work-dir", tmp_path, "--resume") == 0
    assert open_model(path).record.max_distances == pytest.approx(stored)
    assert_same_weights(path, trinet / "iter_6.pth")
    assert opened(path)["optimizer"]["state"].keys() == content["optimizer"]["state"].keys()
