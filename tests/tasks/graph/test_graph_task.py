import os
import pickle

import numpy as np
import pytest
from scipy.sparse import csr_matrix

from tests.helpers import ROOT, cli, read_json, scores

pytest.importorskip("torch_geometric")
SHORT = ["--cfg-options", "schedule.seeds=2", "schedule.epochs=25", "model.hidden=16"]


@pytest.fixture
def planetoid(tmp_path):
    """700 nodes: 60 to train on, the next 500 for validation, and the last 100 to test on."""
    from acshift_mm.tasks.graph.data import drawn_graph

    graph, root = drawn_graph(700), tmp_path / "planetoid"
    root.mkdir()
    parts = {
        "graph": {i: graph.edge_index[1, graph.edge_index[0] == i].tolist() for i in range(700)}
    }
    for prefix, rows in (("", slice(60)), ("all", slice(600)), ("t", slice(600, 700))):
        parts[f"{prefix}x"] = csr_matrix(graph.x[rows].numpy())
        parts[f"{prefix}y"] = np.eye(4)[graph.y[rows].numpy()]
    for name, content in parts.items():
        (root / f"ind.toy.{name}").write_bytes(pickle.dumps(content, 2))
    (root / "ind.toy.test.index").write_text("".join(f"{i}\n" for i in range(600, 700)))
    return root


def test_train_resume_and_test(planetoid, tmp_path, capsys):
    flags, work = ["--data-root", planetoid, "--work-dir", tmp_path], tmp_path / "metrics.json"
    assert cli("train", "acnet_cora", *flags, *SHORT) == 0
    first, saved = read_json(work), (tmp_path / "seed_0.pth").stat().st_mtime_ns
    assert first["metrics"]["graph/accuracy"] == pytest.approx(np.mean(first["accuracies"]))
    assert first["metrics"]["graph/accuracy"] > 0.6 and first["data"]["test"] == 100
    (tmp_path / "seed_1.pth").unlink()
    assert cli("train", "acnet_cora", *flags, "--resume", *SHORT) == 0
    assert scores(tmp_path) == first["metrics"]
    assert (tmp_path / "seed_0.pth").stat().st_mtime_ns == saved
    assert cli("test", "gcn_cora", tmp_path / "seed_1.pth", *flags) == 0
    assert scores(tmp_path)["graph/accuracy"] == first["accuracies"][1]
    assert cli("train", "gcn_cora", *flags, "--resume", *SHORT) == 1
    assert "other settings" in capsys.readouterr().err


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/graph/*.py")), ids=lambda p: p.stem)
def test_shipped_configs_learn_the_demo(path, tmp_path):
    assert cli("train", path, "--demo", "--work-dir", tmp_path, *SHORT) == 0
    assert scores(tmp_path)["graph/accuracy"] > 0.4


def test_pickled_code_does_not_run(planetoid, tmp_path, capsys):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (planetoid / "ind.toy.ty").write_bytes(pickle.dumps(Payload()))
    assert cli("train", "acnet_cora", "--data-root", planetoid, "--work-dir", tmp_path) == 1
    assert "ind.toy.ty" in capsys.readouterr().err and not (tmp_path / "ran").exists()
