import shutil
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from PIL import Image

import acshift_mm
from acshift_mm.compat.torchreid_layouts import reid_module
from acshift_mm.config.loading import load_config, section
from acshift_mm.deploy.opening import open_model
from acshift_mm.tasks.reid import settings
from acshift_mm.tasks.reid.adapter import restore
from acshift_mm.tasks.reid.engine import TriNetEngine
from acshift_mm.tasks.reid.model import ReidModel
from acshift_mm.tasks.reid.triplet import CollapseWatch
from tests.engine.test_ranks import torchrun
from tests.helpers import ROOT, cli, onnx_notes, opened, read_json, relative_error, run_onnx, scores

STRONG = ["model.head=norm", "loss.cross_entropy=1"]
STRIPES = [*STRONG, "model.stripes=2", "model.pooling=max"]
MUON = ["schedule.muon_lr=0.02", "schedule.decay=linear"]


@pytest.fixture
def run(tiny_reid, people, tmp_path):
    def run(command, *flags):
        return cli(command, tiny_reid, "--data-root", people, "--work-dir", tmp_path, *flags)

    return run


def weights(path):
    return torch.load(path, weights_only=True)["state_dict"]


def test_what_a_run_leaves(trinet):
    metrics = read_json(trinet / "metrics.json")
    assert set(metrics["metrics"]) == {f"reid/{k}" for k in ("rank1", "rank5", "rank10", "mAP")}
    assert metrics["data"]["subset"] and metrics["steps"] == 6
    assert [path.name for path in trinet.glob("*.pth")] == ["iter_6.pth"]


def test_the_demo_learns(tiny_reid, tmp_path):
    options = ["model.backbone.num_stages=1", "model.backbone.base_channels=8", "schedule.steps=80"]
    flags = ["--demo", "--work-dir", tmp_path, "--seed", 0, "--cfg-options", *options]
    assert cli("train", tiny_reid, *flags) == 0
    assert scores(tmp_path)["reid/rank1"] > 0.3  # Chance is 0.013.
    assert (tmp_path / "predictions/matches.jpg").exists()


def test_test_repeats_the_score_and_reranks(run, trinet, tmp_path, capsys):
    flags = ["--show-dir", tmp_path, "--cfg-options", "evaluation.rerank=True"]
    assert run("test", trinet / "iter_6.pth", *flags) == 0
    assert scores(tmp_path)["reid/mAP_plain"] == scores(trinet)["reid/mAP"]
    assert scores(tmp_path)["reid/mAP"] != scores(trinet)["reid/mAP"]
    assert "Scored on a subset" in capsys.readouterr().out and (tmp_path / "matches.jpg").exists()


def test_a_resumed_run_ends_with_the_same_weights(run, trinet, tmp_path, monkeypatch):
    def stop_in_step_5(engine, data, step=TriNetEngine.forward_backward):
        if engine.step == 4:
            raise KeyboardInterrupt
        return step(engine, data)

    with monkeypatch.context() as patch:
        patch.setattr(TriNetEngine, "forward_backward", stop_in_step_5)
        assert run("train", "--seed", 0) == 130
    assert run("train", "--resume") == 0
    torch.testing.assert_close(weights(tmp_path / "iter_6.pth"), weights(trinet / "iter_6.pth"))


def test_muon_resumes_exactly_and_cannot_be_switched(run, tmp_path, monkeypatch, capsys):
    def stop_in_step_5(engine, data, step=TriNetEngine.forward_backward):
        if engine.step == 4:
            raise KeyboardInterrupt
        return step(engine, data)

    flags = ["--seed", 0, "--cfg-options", *MUON]
    assert run("train", "--work-dir", tmp_path / "whole", *flags) == 0
    with monkeypatch.context() as patch:
        patch.setattr(TriNetEngine, "forward_backward", stop_in_step_5)
        assert run("train", *flags) == 130
    assert run("train", "--resume") == 1
    assert "switch Muon" in capsys.readouterr().err
    assert run("train", "--resume", *flags) == 0
    resumed = weights(tmp_path / "iter_6.pth")
    torch.testing.assert_close(resumed, weights(tmp_path / "whole/iter_6.pth"))
    assert resumed["backbone.layer2.0.conv2.global_out.weight"].any()


def test_muons_weight_decay_shrinks_the_filters_under_amp(run, tmp_path):
    def filters(decay):
        flags = ["--work-dir", tmp_path / str(decay), "--seed", 0, "--amp", "--cfg-options", *MUON]
        assert run("train", *flags, f"schedule.muon_weight_decay={decay}") == 0
        return weights(tmp_path / f"{decay}/iter_6.pth")["backbone.conv1.weight"]

    decayed = filters(10)
    assert decayed.dtype == torch.float32 and decayed.norm() < 0.6 * filters(0).norm()


def test_flip_and_stripes_go_with_the_checkpoint(run, people, tmp_path):
    assert run("train", "--cfg-options", "model.flip=True", *STRIPES) == 0
    trained, image = scores(tmp_path), Image.open(next(people.glob("query/*")))
    assert run("test", tmp_path / "iter_6.pth") == 0
    assert scores(tmp_path) == trained
    model = acshift_mm.load(tmp_path / "iter_6.pth")
    pair = [image, image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)]
    np.testing.assert_allclose(*model(pair), atol=1e-6)
    if find_spec("onnxscript"):
        assert cli("export", tmp_path / "iter_6.pth", "--out", tmp_path / "a.onnx") == 0
        np.testing.assert_allclose(
            acshift_mm.load(tmp_path / "a.onnx")(pair), model(pair), atol=1e-4
        )
    model.model.flip = False
    assert abs(np.subtract(*model(pair))).max() > 1e-4


def test_each_stripe_has_its_own_maximum_and_class_scores():
    backbone = dict(type="ResNet", depth=18, base_channels=4, num_stages=2)
    model = ReidModel(backbone, "norm", 5, pooling="max", stripes=2)
    (class_scores, pooled), maps = model(x := torch.randn(3, 3, 40, 16)), model.backbone(x)[-1]
    for part, rows in enumerate([slice(0, 3), slice(2, 5), slice(0, 5)]):
        own = slice(8 * part, 8 * part + 8)
        torch.testing.assert_close(pooled[:, own], maps[:, :, rows].flatten(2).max(2).values)
        expected = model.head(pooled)[:, own] @ model.classifier.weight[:, own].T
        torch.testing.assert_close(class_scores[part], expected)


def test_cross_scores_are_those_of_a_test_on_the_other_data(run, trinet, people, tmp_path):
    other = shutil.copytree(people, tmp_path / "other")
    for path in other.glob("*/0017_*"):
        path.unlink()
    assert run("test", trinet / "iter_6.pth", "--data-root", other) == 0
    expected = {key.replace("/", "/cross_"): value for key, value in scores(tmp_path).items()}
    assert run("test", trinet / "iter_6.pth", "--cfg-options", f"data.cross_root={other}") == 0
    assert scores(tmp_path) == scores(trinet) | expected


def test_frozen_stages_stay_frozen_under_amp_with_another_head(run, trinet, tmp_path):
    options = ["model.backbone.frozen_stages=1", f"load_from={trinet / 'iter_6.pth'}", *STRONG]
    assert run("train", "--amp", "--cfg-options", *options) == 0
    before, after = weights(trinet / "iter_6.pth"), weights(tmp_path / "iter_6.pth")
    moved = {key for key in before if key in after and not before[key].equal(after[key])}
    assert {key.split(".")[1] for key in moved} == {"layer2", "layer3", "layer4"}
    trained = scores(tmp_path)
    assert run("test", tmp_path / "iter_6.pth", "--amp") == 0
    assert scores(tmp_path) == trained


def test_two_ranks(run, tiny_reid, people, tmp_path):
    flags = [tiny_reid, "--data-root", people, "--work-dir", tmp_path, "--backbone", "shift4c_r50"]
    torchrun(*flags, "--cfg-options", *STRIPES, *MUON)
    together = scores(tmp_path)
    assert run("test", tmp_path / "iter_6.pth") == 0
    assert scores(tmp_path) == pytest.approx(together)


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--cfg-options", "schedule.lr=1e30"], "NaN"),
        (["--cfg-options", "schedule.step=5"], "There is no schedule.step"),
        (["--cfg-options", "data.identities=17"], "train has 16"),
        (["--cfg-options", "model.stripes=2"], "head='norm'"),
        (["--val-ann", "x.json"], "--val-ann does not apply to reid"),
        (["--data-root", "nowhere"], "--demo"),
    ],
)
def test_mistakes(run, flags, message, capsys):
    assert run("train", *flags) == 1
    assert message in capsys.readouterr().err


def test_a_collapse_stops_the_run(run, monkeypatch, capsys):
    monkeypatch.setattr(CollapseWatch, "PATIENCE", 3)
    monkeypatch.setattr(ReidModel, "init_weights", lambda model: model.head[1].weight.data.zero_())
    assert run("train", "--cfg-options", "schedule.lr=1e-6") == 1
    assert "collapsed" in capsys.readouterr().err


def test_infer(trinet, people, tmp_path):
    flags = ["--gallery", people / "query", people / "bounding_box_test", "--top-k", 3]
    assert cli("infer", trinet / "iter_6.pth", people / "query", *flags, "--out-dir", tmp_path) == 0
    saved, first = np.load(tmp_path / "embeddings.npz"), read_json(tmp_path / "matches.json")[0]
    assert saved["embeddings"].shape == (16, 128) and first["query"] == saved["images"][0]
    distances = [match["distance"] for match in first["matches"]]
    nearest_query = np.linalg.norm(saved["embeddings"][1:] - saved["embeddings"][0], axis=1).min()
    assert len(distances) == 3 and distances == sorted(distances)
    assert 0 < distances[0] <= nearest_query + 1e-4 and (tmp_path / "matches.jpg").exists()


def test_infers_picture_marks_matches_and_skips_the_own_camera(trinet, tmp_path):
    greys = {
        "q/0001_c1_a": 0,
        "g/0001_c1_b": 0,
        "g/-1_c2_a": 0,
        "g/0002_c1_a": 0,
        "g/0001_c2_a": 255,
    }
    for name, grey in greys.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("RGB", (32, 64), (grey,) * 3).save(tmp_path / f"{name}.png")

    def frames():
        flags = [tmp_path / "q", "--gallery", tmp_path / "g", "--out-dir", tmp_path / "out"]
        assert cli("infer", trinet / "iter_6.pth", *flags) == 0
        assert len(read_json(tmp_path / "out/matches.json")[0]["matches"]) == 4
        lines = np.array(Image.open(tmp_path / "out/matches.jpg"))[1, 104::74].astype(int)
        return ["red" if r > g + 40 else "green" if g > r + 40 else "grey" for r, g, _ in lines]

    assert frames() == ["red", "green"]
    (tmp_path / "g/0002_c1_a.png").rename(tmp_path / "g/someone.png")
    assert frames() == ["grey"] * 4


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/reid/*.py")), ids=lambda p: p.stem)
def test_shipped_configs_embed(path):
    cfg = load_config(path)
    for name in ("Data", "Loss", "Schedule", "Evaluation"):
        section(getattr(settings, name), cfg, name.lower())
    cfg.model.backbone.base_channels = 4
    model = ReidModel(**cfg.model).eval()
    assert model(torch.randn(2, 3, 64, 32)).shape == (2, model.feature_dim)


def test_onnx_gives_the_embeddings_and_the_scores(trinet, people, tmp_path):
    pytest.importorskip("onnx")
    assert cli("export", trinet / "iter_6.pth", "--out", tmp_path / "model.onnx") == 0
    model, x = restore("", str(trinet / "iter_6.pth")), torch.randn(5, 3, 64, 32)
    assert relative_error(run_onnx(tmp_path / "model.onnx", x), [model(x)]) < 1e-4
    assert onnx_notes(path := tmp_path / "model.onnx")["resize"]["size"] == [64, 32]
    stored = read_json(trinet / "metrics.json")["max_distances"]
    assert open_model(path).record.max_distances == stored
    # The config's own size is 256×128, so the file's must win.
    flags = ["--data-root", people, "--work-dir", tmp_path, "--cfg-options", "data.workers=0"]
    assert cli("test", "trinet_r50_cuhk03.py", path, *flags) == 0
    assert scores(tmp_path) == pytest.approx(scores(trinet), abs=1e-3)
    crops = sorted((people / "query").iterdir())[:3]
    expected = reid_module("utils").FeatureExtractor(
        "", str(trinet / "iter_6.pth"), (64, 32), device="cpu"
    )(list(map(str, crops)))
    for source in (path, trinet / "iter_6.pth"):
        np.testing.assert_allclose(acshift_mm.load(source)(crops), expected, atol=1e-3)


def test_int8_is_scored_by_rank_1(trinet, people, tmp_path, capsys):
    pytest.importorskip("onnx")
    flags = ["--int8", "--data-root", people, "--out", tmp_path / "a.onnx"]
    assert cli("export", trinet / "iter_6.pth", *flags) == 0
    heading, before, after = (line.split() for line in capsys.readouterr().out.splitlines()[-4:-1])
    assert heading == ["rank-1", "mAP"] and after[0] == "int8"
    assert float(before[2]) == pytest.approx(scores(trinet)["reid/mAP"], abs=2e-3)
    assert float(after[2]) == pytest.approx(float(before[2]), abs=0.1)


def test_a_second_run_and_a_test_lose_nothing(run, trinet, tmp_path):
    shutil.copytree(trinet, tmp_path, dirs_exist_ok=True)
    assert run("train", "--seed", 1) == 0
    second = (tmp_path / "metrics.json").read_bytes()
    assert run("test", tmp_path / "iter_6.pth") == 0
    for name in ("iter_6.pth", "tiny_reid.py"):
        assert (tmp_path / "earlier_1" / name).read_bytes() == (trinet / name).read_bytes()
    assert (tmp_path / "earlier_2/metrics.json").read_bytes() == second
    moved = dict(checkpoint=str(tmp_path / "earlier_1/iter_6.pth"))
    assert (
        read_json(tmp_path / "earlier_1/metrics.json") == read_json(trinet / "metrics.json") | moved
    )


def test_resuming_applies_changed_settings_and_refuses_another_seed(run, trinet, tmp_path, capsys):
    shutil.copytree(trinet, tmp_path, dirs_exist_ok=True)
    assert run("train", "--resume", "--seed", 3) == 1
    assert "--seed 0" in capsys.readouterr().err
    assert run("train", "--resume", "--cfg-options", "model.backbone.frozen_stages=1") == 1
    assert "model.backbone.frozen_stages" in capsys.readouterr().err
    options = ["schedule.steps=7", "schedule.weight_decay=0.25"]
    assert run("train", "--resume", "--cfg-options", *options) == 0
    assert "schedule.weight_decay = 0.25" in capsys.readouterr().out
    groups = opened(tmp_path / "iter_7.pth")["optimizer"]["param_groups"]
    assert {group["weight_decay"] for group in groups} == {0.25}


def test_a_full_disk_gives_a_short_error_and_keeps_the_checkpoint(
    tiny_reid, people, trinet, tmp_path
):
    """A limit on the size of files stands in for the disk."""
    shutil.copytree(trinet, tmp_path, dirs_exist_ok=True)
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))"
    code = f"{limit}; from acshift_mm.cli.main import main; exit(main())"
    flags = ["--data-root", people, "--work-dir", tmp_path, "--resume", "--cfg-options"]
    command = [sys.executable, "-B", "-c", code, "train", tiny_reid, *flags, "schedule.steps=7"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "iter_7.pth could not be written" in done.stderr and "iter_6.pth" in done.stderr
    assert [path.name for path in tmp_path.glob("*.pth*")] == ["iter_6.pth"]


def test_16_bit_queries_embed_as_their_8_bit_twins(trinet, people, tmp_path):
    for number, path in enumerate(sorted(people.glob("query/*"))[:3]):
        grey = np.array(Image.open(path).convert("L"))
        grey[0, :2] = 0, 255
        Image.fromarray(grey).save(tmp_path / f"{number}_a.png")
        Image.fromarray(grey.astype(np.uint16) * 16).save(tmp_path / f"{number}_b.png")
    assert cli("infer", trinet / "iter_6.pth", tmp_path, "--out-dir", tmp_path / "out") == 0
    embeddings = np.load(tmp_path / "out/embeddings.npz")["embeddings"]
    np.testing.assert_allclose(embeddings[::2], embeddings[1::2], atol=1e-5)
    assert abs(embeddings[0] - embeddings[2]).max() > 1e-3
