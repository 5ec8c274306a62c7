import io
import json
import shutil
from contextlib import redirect_stdout
from unittest.mock import patch

import pytest
import torch
from mmdet.apis import init_detector
from mmengine.dataset import pseudo_collate

import acshift_mm
from acshift_mm.compress.shrink import costs
from acshift_mm.compress.shrink.costs import _onnx_milliseconds
from acshift_mm.config.loading import load_config
from acshift_mm.deploy.predictor import prepared
from acshift_mm.errors import InputError
from tests.device.test_tasks import shrinking
from tests.engine.test_ranks import torchrun
from tests.helpers import assert_same_weights, cli, interrupted, opened, read_json, run_onnx, scores

TWO_EPOCHS = ("--seed", 0, "--budget", 0.6, "--cfg-options", "train_cfg.max_epochs=2")


@pytest.fixture(scope="module", autouse=True)
def untimed():
    """Exporting two detectors takes a minute."""
    with patch.object(costs, "_onnx_milliseconds", side_effect=InputError("it is slow")):
        yield


def shrink(checkpoint, shapes, work, *flags):
    return cli("shrink", checkpoint, "--data-root", shapes, "--work-dir", work, *TWO_EPOCHS, *flags)


@pytest.fixture(scope="module")
def shrunk(trained, shapes, tmp_path_factory):
    work = tmp_path_factory.mktemp("shrunk")
    with redirect_stdout(io.StringIO()) as printed:
        assert shrink(trained / "epoch_12.pth", shapes, work) == 0
    (work / "printed.txt").write_text(printed.getvalue(), encoding="utf-8")
    return work


def widths(work):
    return opened(work / "epoch_2.pth")["meta"]["acshift_mm"]["config"]["model"]["widths"]


def test_the_table_holds_both_detectors_true_scores(shrunk, trained, tiny_config, shapes, tmp_path):
    figures = read_json(shrunk / "metrics.json")["shrink"]
    before, after = figures["before"], figures["after"]
    assert before["metrics"] == scores(trained) and before["metrics"]["coco/bbox_mAP_50"] > 0
    # With the original's config, as a user would type it.
    flags = ["--data-root", shapes, "--work-dir", tmp_path]
    assert cli("test", tiny_config, shrunk / "epoch_2.pth", *flags) == 0
    assert after["metrics"] == scores(shrunk) == scores(tmp_path)
    assert after["multiply_adds"] < before["multiply_adds"]
    printed = (shrunk / "printed.txt").read_text(encoding="utf-8")
    assert "creating index" not in printed
    row = next(line for line in printed.splitlines() if line.startswith("box AP")).split()
    assert row[2:4] == [f"{each['metrics']['coco/bbox_mAP']:.3f}" for each in (before, after)]
    assert {name.partition(".")[0] for name in widths(shrunk)} == {
        *("backbone", "neck", "rpn_head", "roi_head")
    }
    assert any("loss_teacher" in log.read_text(encoding="utf-8") for log in shrunk.glob("*/*.log"))


def test_it_is_an_ordinary_checkpoint(shrunk, shapes, tmp_path):
    checkpoint, image = shrunk / "epoch_2.pth", next(shapes.rglob("*.png"))
    assert len(acshift_mm.load(checkpoint, score_thr=0)(image)) == 10
    by_mmdet = init_detector(shrunk / "shrunk.py", str(checkpoint), device="cpu").state_dict()
    torch.testing.assert_close(dict(by_mmdet), dict(opened(checkpoint)["state_dict"]))
    more = ["--resume", checkpoint, "--cfg-options", "train_cfg.max_epochs=3"]
    assert cli("train", shrunk / "shrunk.py", "--work-dir", tmp_path, *more) == 0
    assert opened(tmp_path / "epoch_3.pth")["meta"]["iter"] == 12


def test_it_exports(shrunk, shapes, tmp_path):
    pytest.importorskip("onnxscript")
    from acshift_mm.deploy.detection.export import StableSorts

    checkpoint, whole = shrunk / "epoch_2.pth", tmp_path / "whole.onnx"
    assert cli("export", checkpoint, "--whole-model", "--out", whole) == 0
    image = next(shapes.rglob("*.png"))
    with StableSorts():  # So narrow an RPN ties many of its scores.
        ours, theirs = (acshift_mm.load(path, score_thr=0)(image) for path in (whole, checkpoint))
    assert len(ours) == 10 and ours.boxes == pytest.approx(theirs.boxes, abs=0.01)
    assert cli("export", checkpoint, "--out", tmp_path / "backbone.onnx") == 0
    expected = acshift_mm.load(checkpoint).model.backbone(x := torch.randn(1, 3, 64, 64))
    actual = run_onnx(tmp_path / "backbone.onnx", x)
    torch.testing.assert_close(list(actual), list(expected), atol=1e-3, rtol=1e-3)


def test_the_file_that_is_timed_is_the_whole_detector(trained, shipped, tiny_config, shapes):
    import onnx

    detector = acshift_mm.load(trained / "epoch_12.pth")
    batch = pseudo_collate([prepared(next(shapes.rglob("*.png")), *detector._pipelines)])
    with patch("acshift_mm.deploy.graph.trace", return_value=onnx.load(shipped)) as trace:
        # That file holds the threshold already.
        del trace.return_value.graph.initializer[-1]
        (milliseconds,) = _onnx_milliseconds([detector.model], load_config(tiny_config), [batch])
    assert trace.call_args.args[0].outputs == ["boxes", "scores", "labels", "masks"]
    assert milliseconds > 0


def test_resuming_gives_the_same_weights(shrunk, trained, shapes, tmp_path, capsys):
    original = trained / "epoch_12.pth"
    with interrupted(lambda runner: runner.iter == 5):
        assert shrink(original, shapes, tmp_path / "work") == 130
    assert shrink(original, shapes, tmp_path / "work", "--resume", "--keep", "neck") == 1
    assert "made with another --keep" in capsys.readouterr().err
    moved = shutil.copy(original, tmp_path)
    assert shrink(moved, shapes, tmp_path / "work", "--resume") == 0
    assert_same_weights(tmp_path / "work/epoch_2.pth", shrunk / "epoch_2.pth")
    assert read_json(tmp_path / "work/metrics.json")["shrink"]["before"]["metrics"] == scores(
        trained
    )


def test_mmdets_checkpoint_with_parts_kept(trained, tiny_config, shapes, tmp_path, capsys):
    ours, plain = opened(trained / "epoch_12.pth"), tmp_path / "mmdet.pth"
    meta = dict(dataset_meta=ours["meta"]["dataset_meta"])
    torch.save(dict(state_dict=dict(ours["state_dict"]), meta=meta), plain)
    flags = ["--config", tiny_config, "--keep", "Backbone", "mask-head"]
    assert shrink(plain, shapes, tmp_path / "work", *flags) == 0
    assert {name.partition(".")[0] for name in widths(tmp_path / "work")} == {"neck", "rpn_head"}
    assert "Not timed in ONNX Runtime: it is slow." in capsys.readouterr().out


@pytest.mark.parametrize("recorded", [["flip", "flip_direction", "scale_factor"], []])
def test_a_cascade_on_augmented_images(recorded, shapes, tmp_path):
    pytest.importorskip("onnx")
    from tests.deploy.test_detectors import narrow, with_random_weights

    cfg = narrow("cascade-mask-rcnn_r50_fpn_1x_coco")
    _, _, resize, flip, pack = cfg.train_dataloader.dataset.pipeline
    resize.scale, flip.prob, pack.meta_keys = (128, 128), 1.0, ["img_shape", *recorded]
    cfg.val_dataloader.dataset.pipeline[1].scale = (128, 128)
    cfg.train_dataloader.dataset.indices = cfg.val_dataloader.dataset.indices = 2
    cfg.train_dataloader.num_workers = cfg.val_dataloader.num_workers = 0
    cfg.dump(config := tmp_path / "config.py")
    classes = read_json(next(shapes.rglob("*train*.json")))["categories"]
    meta = dict(dataset_meta=dict(classes=[each["name"] for each in classes]))
    torch.save(
        dict(state_dict=with_random_weights(cfg).state_dict(), meta=meta), tmp_path / "a.pth"
    )
    assert shrink(tmp_path / "a.pth", shapes, tmp_path / "work", "--config", config) == 0
    assert {f"roi_head.mask_head.{n}.convs.0.conv" for n in range(3)} <= {
        *widths(tmp_path / "work")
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
        "has shifts already": (shrunk / "epoch_2.pth", shapes, work),
        "is an input": (original, shapes, trained),
        "Train it on this data first": (original, renamed, work),
        "in backbone, neck, rpn_head, mask_head": (original, shapes, work, "--keep", "fpn"),
        "No 3×3 convolution is left": (original, shapes, work, *everything),
    }.items():
        assert shrink(*arguments) == 1
        assert message in capsys.readouterr().err
    assert original.exists() and not list(work.glob("*.pth"))
