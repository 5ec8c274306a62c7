"""A model gives the same outputs and classes in each format, however it is opened."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import acshift_mm
from acshift_mm.saved.model import SavedModel
from tests.helpers import ROOT, cli, opened, read_json, scores

RELEASED = ROOT / "tests/format1"
# Its data, its start, and options that change its outputs and that its config file lacks.
TASKS = {
    "detection": (
        "shapes/val",
        "detection/epoch_20.pth",
        "train_cfg.max_epochs=1 optim_wrapper.optimizer.lr=1e-5 model.test_cfg.rcnn.max_per_img=4 "
        "model.test_cfg.rcnn.nms.iou_threshold=0.2 "
        "val_dataloader.dataset.pipeline.1.scale=(160,160)",
    ),
    "classification": (
        "patterns/val",
        None,
        "train_cfg.max_epochs=1 model.backbone.strides=(1,1,2,2) data_preprocessor.std=[30,40,50]",
    ),
    "reid": (
        "people/query",
        None,
        "model.pooling=max model.stripes=2 model.flip=True data.size=48,24",
    ),
}


@pytest.fixture(scope="module", params=TASKS)
def model(request, tmp_path_factory):
    task, folder = request.param, tmp_path_factory.mktemp(request.param)
    for library in ("onnxscript", "torchreid"):
        pytest.importorskip(library)
    shutil.unpack_archive(RELEASED / "files/data.zip", folder)
    images, start, options = TASKS[task]
    images, config = folder / "data" / images, RELEASED / f"configs/{task}.py"
    options = options.split() + [f"load_from={RELEASED / 'files' / str(start)}"] * bool(start)
    flags = ["--data-root", images.parent, "--work-dir", folder, "--seed", 0]
    assert cli("train", config, *flags, "--cfg-options", *options) == 0
    last = read_json(folder / "metrics.json")["checkpoint"]
    files = dict(checkpoint=last, folder=folder / "shared", onnx=folder / "model.onnx")
    assert cli("export", last, "--format", "safetensors", "--out", files["folder"]) == 0
    assert cli("export", last, "--config", config, "--whole-model", "--out", files["onnx"]) == 0
    return SimpleNamespace(task=task, work=folder, images=images, config=config, files=files)


def loaded(model, path, config, out):
    predictor = acshift_mm.load(path, config, score_thr=0)
    results = predictor(model.images)
    if model.task == "reid":
        return results, []
    if model.task == "detection":
        return [r.scores for r in results], [
            [predictor.classes[n] for n in r.labels] for r in results
        ]
    ranks = [(-result.scores).argsort(kind="stable") for result in results]
    names = [[predictor.classes[n] for n in rank] for rank in ranks]
    return [result.scores[rank] for result, rank in zip(results, ranks, strict=True)], names


def inferred(model, path, config, out):
    flags = ["--config", config] * bool(config) + ["--score-thr", 0] * (model.task == "detection")
    assert cli("infer", path, model.images, "--out-dir", out, *flags) == 0
    if model.task == "reid":
        return np.load(out / "embeddings.npz")["embeddings"], []
    rows = [row.get("objects") or row["classes"] for row in read_json(out / "predictions.json")]
    return [[[each[key] for each in row] for row in rows] for key in ("score", "class")]


@pytest.mark.parametrize("named", [False, True], ids=["alone", "with its config"])
@pytest.mark.parametrize("way", [loaded, inferred, "test"], ids=lambda w: getattr(w, "__name__", w))
@pytest.mark.parametrize("kind", ["checkpoint", "folder", "onnx"])
def test_every_format_and_way_to_open_it_agree(model, kind, way, named, tmp_path):
    path, config = model.files[kind], model.config if named else None
    if way == "test":
        flags = ["--data-root", model.images.parent, "--work-dir", tmp_path]
        assert cli("test", *[config] * named, *flags, path) == 0
        assert scores(tmp_path) == pytest.approx(scores(model.work), abs=2e-3)
        classes = (read_json(f / "metrics.json").get("classes") for f in (tmp_path, model.work))
        assert next(classes) == next(classes)
        return
    expected, names = loaded(model, model.files["checkpoint"], None, None)
    actual, found = way(model, path, config, tmp_path)
    assert found == names
    np.testing.assert_allclose(np.concatenate(actual), np.concatenate(expected), atol=1e-4)


def test_a_checkpoint_knows_its_data_and_a_shared_config_runs(model, tmp_path):
    shared, data = model.files["folder"], ["--data-root", model.images.parent]
    for arguments in ([model.files["checkpoint"]], [shared / "config.py", shared, *data]):
        assert cli("test", *arguments, "--work-dir", tmp_path) == 0
        assert scores(tmp_path) == scores(model.work)


def test_options_change_the_outputs(tmp_path, capsys):
    pytest.importorskip("onnxscript")
    shutil.unpack_archive(RELEASED / "files/data.zip", tmp_path)
    checkpoint, photo = RELEASED / "files/detection/epoch_20.pth", next(tmp_path.rglob("val_*.png"))
    size, cap = "test_dataloader.dataset.pipeline.1.scale", "model.test_cfg.rcnn.max_per_img"
    changed = acshift_mm.load(checkpoint, score_thr=0, cfg_options={size: (96, 96), cap: 2})
    assert changed.network_input(photo).shape[2:] == (96, 96)
    assert len(acshift_mm.load(checkpoint, score_thr=0)(photo)) > len(changed(photo)) == 2

    flags = ["--cfg-options", f"{size}=(96,96)", f"{cap}=2"]
    named = ["--config", RELEASED / "configs/detection.py", *flags]
    assert cli("export", checkpoint, "--whole-model", "--out", tmp_path / "a.onnx", *flags) == 0
    infer = [photo, "--score-thr", 0, "--out-dir", tmp_path / "out"]
    for model, more in ((checkpoint, flags), (checkpoint, named), (tmp_path / "a.onnx", [])):
        assert cli("infer", model, *infer, *more) == 0
        found = read_json(tmp_path / "out/predictions.json")[0]["objects"]
        assert [each["score"] for each in found] == pytest.approx(changed(photo).scores, abs=1e-4)
    assert cli("infer", tmp_path / "a.onnx", *infer, *flags) != 0
    assert "an ONNX file runs as it is" in capsys.readouterr().err


def test_a_graph_model_needs_no_config(tmp_path):
    pytest.importorskip("torch_geometric")
    assert cli("test", RELEASED / "files/graph/seed_0.pth", "--work-dir", tmp_path) == 0
    stored = read_json(RELEASED / "files/graph/metrics.json")["accuracies"][0]
    assert scores(tmp_path)["graph/accuracy"] == pytest.approx(stored)


def test_resuming_keeps_a_forgotten_option(tiny_reid, people, tmp_path):
    train = ["train", tiny_reid, "--data-root", people, "--work-dir", tmp_path, "--cfg-options"]
    assert cli(*train, "schedule.steps=2", "model.pooling=max") == 0
    assert cli(*train, "schedule.steps=3", "--resume") == 0
    assert (
        opened(tmp_path / "iter_3.pth")["meta"]["acshift_mm"]["config"]["model"]["pooling"] == "max"
    )


def train_with(tiny_config, folder, more, *flags):
    (config := folder / "config.py").write_text(f"{tiny_config.read_text()}\n{more}")
    flags = ["--work-dir", folder / "work", *flags]
    assert cli("train", config, *flags, "--cfg-options", "train_cfg.max_epochs=1") == 0
    return folder / "work/epoch_1.pth"


def test_a_checkpoint_keeps_its_configs_test_pipeline_and_split(tiny_config, shapes, tmp_path):
    more = f"""
def on(split, side):
    steps = [load, dict(resize, scale=(side, side)), pack]
    files = dict(ann_file=f"annotations/instances_{{split}}.json", data_prefix=dict(img=split))
    return dict(dataset=dict(files, data_root={str(shapes)!r}, pipeline=steps))
val_dataloader, test_dataloader = on("val", 128), on("train", 96)
train_dataloader["dataset"] = on("train", 128)["dataset"] | train_dataloader["dataset"]
del on
"""
    checkpoint = train_with(tiny_config, tmp_path, more)
    pixels = acshift_mm.load(checkpoint).network_input(shapes / "val/val_001.png")
    assert pixels.shape[2:] == (96, 96)
    assert cli("test", checkpoint, "--work-dir", tmp_path / "test") == 0
    assert read_json(tmp_path / "test/metrics.json")["data"]["test"]["size"] == 8


def test_any_type_of_data_set_gives_the_classes_and_the_head(
    tiny_config, trained, shapes, tmp_path
):
    for folder in ("Annotations", "JPEGImages"):
        (tmp_path / folder).mkdir()
    for number, name in enumerate(("pear", "apple")):
        Image.open(shapes / f"val/val_00{number + 1}.png").save(
            tmp_path / f"JPEGImages/{number}.jpg"
        )
        (tmp_path / f"Annotations/{number}.xml").write_text(
            f"<annotation><object><name>{name}</name><bndbox><xmin>21</xmin><ymin>31</ymin>"
            "<xmax>91</xmax><ymax>71</ymax></bndbox></object></annotation>"
        )
    (tmp_path / "ids.txt").write_text("0\n1\n")
    more = f"""
load_from = {str(trained / "epoch_12.pth")!r}
model["roi_head"].update(mask_head=None, mask_roi_extractor=None)
own = dict(_delete_=True, type="XMLDataset", data_root={str(tmp_path)!r}, ann_file="ids.txt")
own.update(data_prefix=dict(sub_data_root=""), metainfo=dict(classes=("pear", "apple")))
own.update(pipeline=[load, dict(type="LoadAnnotations"), resize, pack])
train_dataloader = val_dataloader = test_dataloader = dict(dataset=own)
val_evaluator = test_evaluator = dict(_delete_=True, type="VOCMetric", eval_mode="area")
"""
    content = opened(checkpoint := train_with(tiny_config, tmp_path, more))
    assert acshift_mm.load(checkpoint).classes == ["pear", "apple"]
    assert len(content["state_dict"]["roi_head.bbox_head.fc_cls.bias"]) == 3
    assert read_json(tmp_path / "work/metrics.json")["trained_on"] == 2
    # As 536c9a6 recorded such a run.
    content["meta"]["acshift_mm"]["classes"] = ["circle", "square"]
    content["meta"]["acshift_mm"]["config"]["train_dataloader"]["dataset"]["type"] = "XMLDataset"
    torch.save(content, checkpoint)
    assert acshift_mm.load(checkpoint).classes == ["pear", "apple"]


def test_folders_that_mmpretrain_reads_give_the_classes_and_the_head(
    tiny_classifier, patterns, tmp_path
):
    more = f"""
steps = [dict(type="LoadImageFromFile"), dict(type="PackInputs")]
own = dict(_delete_=True, type="mmpretrain.ImageNet21k", pipeline=steps)
own.update(classes=["stripes", "checks", "rings"], data_prefix={str(patterns / "val")!r})
train_dataloader["dataset"] = val_dataloader["dataset"] = own
val_evaluator = dict(topk=(1,))
"""
    checkpoint = train_with(tiny_classifier, tmp_path, more)
    assert SavedModel.read(checkpoint).classes == ["checks", "rings", "stripes"]
    assert len(opened(checkpoint)["state_dict"]["head.fc.bias"]) == 3
