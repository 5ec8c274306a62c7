import io
import json
import shutil
from contextlib import redirect_stdout
from copy import deepcopy
from importlib.util import find_spec
from unittest.mock import patch

import pytest
import torch
from mmdet.apis import init_detector

import acshift_mm
from acshift_mm.compat.openvino_import import import_openvino
from acshift_mm.compress.shrink import scoring
from acshift_mm.compress.shrink.prune import Pruner
from tests.device.test_tasks import shrinking
from tests.engine.test_ranks import torchrun
from tests.helpers import assert_same_weights, cli, interrupted, opened, read_json, run_onnx, scores

TWO_EPOCHS = ("--seed", 0, "--cfg-options", "train_cfg.max_epochs=2")
ANY_LOSS = ("--budget", 0.6, "--max-loss", 1)


def shrink(checkpoint, shapes, work, *flags):
    """Without the ONNX files, which take a minute."""
    with patch("acshift_mm.compress.shrink.shipper_for", return_value=None):
        arguments = [checkpoint, "--data-root", shapes, "--work-dir", work, *TWO_EPOCHS, *flags]
        return cli("shrink", *arguments)


@pytest.fixture(scope="module")
def traced_once(request):
    """Tracing takes half a minute, so each of the two detectors' graphs is made once."""
    if not find_spec("onnxscript"):
        yield
        return
    import onnx

    from acshift_mm.deploy.graph import trace

    graphs = dict(original=onnx.load(request.getfixturevalue("shipped")))
    del graphs["original"].graph.initializer[-1]  # The threshold, which is added after tracing.

    def remembered(whole):
        if whole.batched:
            return trace(whole)
        name = "shrunk" if isinstance(whole.model.backbone.bn1, torch.nn.Identity) else "original"
        graphs[name] = graphs.get(name) or trace(whole)
        return deepcopy(graphs[name])

    with patch("acshift_mm.deploy.graph.trace", remembered):
        yield


@pytest.fixture(scope="module")
def shrunk(trained, shapes, tmp_path_factory, traced_once):
    work = tmp_path_factory.mktemp("shrunk")
    flags = ["--data-root", shapes, "--work-dir", work, *ANY_LOSS, *TWO_EPOCHS]
    with redirect_stdout(io.StringIO()) as printed:
        assert cli("shrink", trained / "epoch_12.pth", *flags) == 0
    (work / "printed.txt").write_text(printed.getvalue(), encoding="utf-8")
    return work


def layers(work):
    return opened(work / "epoch_2.pth")["meta"]["acshift_mm"]["config"]["model"]["layers"]


def printed_row(work, name):
    lines = (work / "printed.txt").read_text(encoding="utf-8").splitlines()
    return next(x for x in reversed(lines) if x.startswith(f"{name}  "))[len(name) :].split()


def test_the_table_holds_both_detectors_true_scores(shrunk, trained, tiny_config, shapes, tmp_path):
    figures = read_json(shrunk / "metrics.json")
    assert figures["checkpoint"] == str(shrunk / "epoch_2.pth")
    before, after = figures["shrink"]["before"], figures["shrink"]["after"]
    assert before["metrics"] == scores(trained) and before["metrics"]["coco/bbox_mAP_50"] > 0
    # With the original's config, as a user would type it.
    flags = ["--data-root", shapes, "--work-dir", tmp_path]
    assert cli("test", tiny_config, shrunk / "epoch_2.pth", *flags) == 0
    assert after["metrics"] == scores(shrunk) == scores(tmp_path)
    assert after["multiply_adds"] < before["multiply_adds"]
    assert "creating index" not in (shrunk / "printed.txt").read_text(encoding="utf-8")
    for name, each in dict(original=before, shrunk=after).items():
        assert printed_row(shrunk, name)[0] == f"{each['metrics']['coco/bbox_mAP']:.3f}"
    parts = {name.partition(".")[0] for name in layers(shrunk)}
    assert parts == {"backbone", "neck", "rpn_head", "roi_head"}
    logs = shrunk.glob("budget_0.6/*/*.log")
    assert any("loss_teacher" in log.read_text(encoding="utf-8") for log in logs)


def test_it_is_an_ordinary_checkpoint(shrunk, tiny_config, shapes, tmp_path):
    checkpoint, image = shrunk / "epoch_2.pth", next(shapes.rglob("*.png"))
    assert len(acshift_mm.load(checkpoint, score_thr=0)(image)) == 10
    by_mmdet = init_detector(shrunk / "shrunk.py", str(checkpoint), device="cpu").state_dict()
    torch.testing.assert_close(dict(by_mmdet), dict(opened(checkpoint)["state_dict"]))
    more = ["--resume", checkpoint, "--cfg-options", "train_cfg.max_epochs=3"]
    assert cli("train", shrunk / "shrunk.py", "--work-dir", tmp_path, *more) == 0
    assert opened(tmp_path / "epoch_3.pth")["meta"]["iter"] == 12
    assert cli("export", checkpoint, "--format", "safetensors", "--out", tmp_path / "shared") == 0
    start = ["--data-root", shapes, "--cfg-options", f"load_from={tmp_path / 'shared'}"]
    assert cli("train", tiny_config, "--work-dir", tmp_path / "tuned", *start) == 0
    assert layers(tmp_path / "tuned") == layers(shrunk)


def test_export_gives_the_tables_last_row(shrunk, shapes, tmp_path):
    pytest.importorskip("onnxscript")
    checkpoint, file = shrunk / "epoch_2.pth", tmp_path / "int8.onnx"
    flags = ["--whole-model", "--int8", "--max-loss", 1, "--data-root", shapes, "--out", file]
    assert cli("export", checkpoint, *flags) == 0
    assert cli("test", file, "--data-root", shapes, "--work-dir", tmp_path) == 0
    row = read_json(shrunk / "metrics.json")["shrink"]["after"]["int8"]
    assert row["metrics"] == scores(tmp_path) and row["metrics"]["coco/segm_mAP"] > 0
    assert row["file_bytes"] == pytest.approx(file.stat().st_size, rel=0.1)
    aps = [f"{scores(tmp_path)[f'coco/{kind}_mAP']:.3f}" for kind in ("bbox", "segm")]
    assert printed_row(shrunk, "shrunk, int8")[:2] == aps and printed_row(shrunk, "int8")
    if find_spec("openvino"):
        model = acshift_mm.load(file)
        images = model.network_input(next(shapes.rglob("*.png")))
        settings = {"INFERENCE_PRECISION_HINT": "f32"}
        theirs = import_openvino().Core().compile_model(file, "CPU", settings)(images.numpy())
        assert theirs[1][0] == pytest.approx(float(run_onnx(file, images)[1][0]), abs=0.05)


def test_its_backbone_exports_alone(shrunk, tmp_path):
    pytest.importorskip("onnxscript")
    assert cli("export", checkpoint := shrunk / "epoch_2.pth", "--out", tmp_path / "a.onnx") == 0
    expected = acshift_mm.load(checkpoint).model.backbone(x := torch.randn(1, 3, 64, 64))
    actual = run_onnx(tmp_path / "a.onnx", x)
    torch.testing.assert_close(list(actual), list(expected), atol=1e-3, rtol=1e-3)


def test_a_broken_model_is_kept_and_refused(trained, shapes, tmp_path, capsys):
    ruinous = ["--budget", 0.6, "--cfg-options", "optim_wrapper.optimizer.lr=0.05"]
    assert shrink(trained / "epoch_12.pth", shapes, tmp_path, *ruinous) == 1
    figures, lost = read_json(tmp_path / "metrics.json"), scores(trained)["coco/segm_mAP"]
    lost -= figures["metrics"]["coco/segm_mAP"]
    message = f"The closest, at a budget of 0.6, loses {lost:.3f} of mask AP."
    assert lost > 0.1 and message in capsys.readouterr().err
    assert message in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert not figures["shrink"]["within_max_loss"] and acshift_mm.load(figures["checkpoint"])
    # As the error advises. Nothing is pruned or trained again.
    with patch.object(Pruner, "prune", None):
        again = [*ruinous, "--resume", "--max-loss", 1]
        assert shrink(trained / "epoch_12.pth", shapes, tmp_path, *again) == 0
    assert_same_weights(tmp_path / "epoch_2.pth", tmp_path / "earlier_1/epoch_2.pth")


def test_the_search_holds_images_out_of_its_training(trained, shapes, tmp_path, monkeypatch):
    for name, value in dict(_ONE_IN=4, _FEWEST=2).items():
        monkeypatch.setattr(scoring, name, value)
    monkeypatch.setattr("acshift_mm.compress.shrink.budgets.FIRST_BUDGET", 0.8)
    assert shrink(trained / "epoch_12.pth", shapes, tmp_path, "--max-loss", 1) == 0
    figures = read_json(tmp_path / "metrics.json")
    assert [each["budget"] for each in figures["shrink"]["attempts"]] == [0.8, 0.4]
    assert_same_weights(figures["checkpoint"], tmp_path / "budget_0.4/epoch_2.pth")
    config = opened(figures["checkpoint"])["meta"]["acshift_mm"]["config"]
    files = [config["train_dataloader"]["dataset"]["ann_file"], *tmp_path.glob("*/held_out.*")]
    left, held = ({image["file_name"] for image in read_json(f)["images"]} for f in files)
    assert (len(left), len(held), len(left | held), figures["steps"]) == (6, 2, 8, 6)


def test_resuming_gives_the_same_weights(shrunk, trained, shapes, tmp_path, capsys):
    original = trained / "epoch_12.pth"
    with interrupted(lambda runner: runner.iter == 5):
        assert shrink(original, shapes, tmp_path / "work", *ANY_LOSS) == 130
    assert shrink(original, shapes, tmp_path / "work", *ANY_LOSS, "--resume", "--keep", "neck") == 1
    assert "made with another --keep" in capsys.readouterr().err
    moved = shutil.copy(original, tmp_path)
    assert shrink(moved, shapes, tmp_path / "work", *ANY_LOSS, "--resume") == 0
    assert_same_weights(tmp_path / "work/epoch_2.pth", shrunk / "epoch_2.pth")
    assert read_json(tmp_path / "work/metrics.json")["shrink"]["before"]["metrics"] == scores(
        trained
    )


def test_mmdets_checkpoint_with_parts_kept(trained, tiny_config, shapes, tmp_path):
    ours, plain = opened(trained / "epoch_12.pth"), tmp_path / "mmdet.pth"
    meta = dict(dataset_meta=ours["meta"]["dataset_meta"])
    torch.save(dict(state_dict=dict(ours["state_dict"]), meta=meta), plain)
    flags = [*ANY_LOSS, "--config", tiny_config, "--keep", "Backbone", "mask-head"]
    assert shrink(plain, shapes, tmp_path / "work", *flags) == 0
    names = list(layers(tmp_path / "work"))
    assert "roi_head.bbox_head.shared_fcs.0" in names
    assert not any(name.startswith(("backbone", "roi_head.mask_head")) for name in names)


def test_a_cascade_on_augmented_images(shapes, tmp_path):
    pytest.importorskip("onnx")
    from tests.deploy.test_detectors import narrow, with_random_weights

    cfg = narrow("cascade-mask-rcnn_r50_fpn_1x_coco")
    _, _, resize, flip, pack = cfg.train_dataloader.dataset.pipeline
    resize.scale, flip.prob, pack.meta_keys = (128, 128), 1.0, ["img_shape"]
    cfg.val_dataloader.dataset.pipeline[1].scale = (128, 128)
    cfg.train_dataloader.dataset.indices = cfg.val_dataloader.dataset.indices = 2
    cfg.train_dataloader.num_workers = cfg.val_dataloader.num_workers = 0
    cfg.dump(config := tmp_path / "config.py")
    classes = read_json(next(shapes.rglob("*train*.json")))["categories"]
    meta = dict(dataset_meta=dict(classes=[each["name"] for each in classes]))
    torch.save(
        dict(state_dict=with_random_weights(cfg).state_dict(), meta=meta), tmp_path / "a.pth"
    )
    assert shrink(tmp_path / "a.pth", shapes, tmp_path / "work", *ANY_LOSS, "--config", config) == 0
    assert {f"roi_head.mask_head.{n}.convs.0.conv" for n in range(3)} <= {
        *layers(tmp_path / "work")
    }


def test_two_ranks_shrink_as_one(trained, shapes, tmp_path):
    torchrun(*shrinking(trained, shapes, tmp_path, "cpu"), tool="shrink")
    figures = read_json(tmp_path / "metrics.json")
    assert figures["steps"] == 2 and figures["shrink"]["before"]["metrics"] == scores(trained)


def test_refusals_leave_nothing(shrunk, trained, classifier, shapes, tmp_path, capsys):
    original, work, renamed = trained / "epoch_12.pth", tmp_path / "work", tmp_path / "renamed"
    for path in shutil.copytree(shapes, renamed).rglob("*.json"):
        content = read_json(path)
        content["categories"][0]["name"] = "cat"
        path.write_text(json.dumps(content))
    everything = ["--keep", "backbone", "neck", "rpn_head", "roi_head"]
    for message, arguments in {
        "another kind of model": (classifier, shapes, work),
        "is shrunk already": (shrunk / "epoch_2.pth", shapes, work),
        "is an input": (original, shapes, trained),
        "Train it on this data first": (original, renamed, work),
        "It has backbone, neck, rpn_head, bbox_head, mask_head": (
            original,
            shapes,
            work,
            "--keep",
            "fpn",
        ),
        "Name fewer parts": (original, shapes, work, *everything),
    }.items():
        assert shrink(*arguments) == 1
        assert message in capsys.readouterr().err
    assert original.exists() and not list(work.glob("*.pth"))
