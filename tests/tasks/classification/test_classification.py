import json
import shutil

import mmpretrain
import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

from acshift_mm import make_adaptive, swap_backbone
from acshift_mm.config.loading import load_config
from acshift_mm.config.preprocessing import preprocessing_of
from acshift_mm.errors import InputError
from acshift_mm.study import visualize
from acshift_mm.tasks.classification.dataset import LabelledImages
from acshift_mm.tasks.classification.sources import find_source, read_source
from tests.helpers import ROOT, as_if_trained, awake, cli, read_json, run_onnx, scores

CLASSES = ["checks", "rings", "stripes"]
CONFIGS = sorted(path.stem for path in ROOT.glob("configs/classification/*.py"))


@pytest.fixture
def root(patterns, tmp_path):
    return shutil.copytree(patterns, tmp_path / "data")


def items(root, pipeline=()):
    source = str(find_source(root, "val"))
    dataset = LabelledImages(source, "val", pipeline, classes=CLASSES, test_mode=True)
    return sorted((item["gt_label"], item["img"].tolist()) for item in dataset)


def test_a_cifar_pipeline_decodes_each_file_once(root):
    dataset = LabelledImages(str(root / "val"), "val", [], classes=CLASSES)
    expected = np.array(Image.open(path := root / "val/checks/000.png"))
    for _ in range(2):
        assert np.array_equal(pixels := dataset[0]["img"], expected)
        pixels[:] = 0  # As a transform may.
        path.write_bytes(b"")


def test_untidy_folders_give_the_right_labels(root, patterns):
    shutil.rmtree(root / "val/checks")
    (root / "val/rings").rename(root / "val/Rings")
    (root / "val/stripes/000.png").rename(root / "val/stripes/000.PNG")
    for stray in ("val/notes.txt", "val/Rings/Thumbs.db", "val/.ipynb_checkpoints/a.png"):
        (root / stray).parent.mkdir(exist_ok=True)
        (root / stray).touch()
    (root / "val/empty").mkdir()
    assert items(root) == [item for item in items(patterns) if item[0]]


@pytest.mark.parametrize("pipeline", [[], [dict(type="LoadImageFromFile")]], ids=["rgb", "bgr"])
def test_lists_and_archives_equal_folders(root, patterns, pipeline):
    paths = sorted(root.glob("val/*/*.png"))
    labels = [CLASSES.index(path.parent.name) for path in paths]
    images = np.stack([np.array(Image.open(path)) for path in paths])
    pixels = images[..., ::-1] if pipeline else images
    expected = sorted(zip(labels, pixels.tolist(), strict=True))
    assert items(patterns, pipeline) == expected
    np.savez(root / "val.npz", images=images, labels=2 - np.array(labels), classes=CLASSES[::-1])
    assert items(root, pipeline) == expected
    lines = [f"{p.parent.name}\\{p.name}\t{n} " for p, n in zip(paths, labels, strict=True)]
    (root / "meta").mkdir()
    (root / "meta/val.txt").write_text("\r\n\r\n".join(lines), encoding="utf-8-sig")
    assert find_source(root, "val").name == "val.txt" and items(root, pipeline) == expected


@pytest.mark.parametrize(
    "text, message", [("rings/000.png 1.5", "line 1"), ("rings/9.png 1", "lacks: rings/9.png")]
)
def test_faults_in_a_list(root, text, message):
    (root / "val.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_source(str(root / "val.txt"), "val")


@pytest.mark.parametrize(
    "name, size, message",
    [
        ("val/dots/a.png", None, "the model lacks (dots)"),
        ("val/a.png", None, "not in a class folder"),
        ("val/rings/a.png", 5, "a.png cannot be read"),
    ],
)
def test_faults_in_folders(root, tiny_classifier, tmp_path, name, size, message, capsys):
    (root / name).parent.mkdir(exist_ok=True)
    (root / name).write_bytes((root / "val/rings/000.png").read_bytes()[:size])
    assert cli("train", tiny_classifier, "--data-root", root, "--work-dir", tmp_path / "w") == 1
    assert message in capsys.readouterr().err


def test_train_test_and_infer_agree(classifier, tiny_classifier, patterns, tmp_path):
    assert (
        cli("test", tiny_classifier, classifier, "--data-root", patterns, "--work-dir", tmp_path)
        == 0
    )
    assert cli("infer", classifier, patterns / "val", "--out-dir", tmp_path) == 0
    found = read_json(tmp_path / "predictions.json")
    right = np.mean([f"/{row['classes'][0]['class']}/" in row["image"] for row in found])
    assert scores(tmp_path) == scores(classifier.parent) == {"accuracy/top1": pytest.approx(right)}


def test_a_torchvision_classifier_predicts_the_same_as_acnet(patterns, tmp_path):
    resnet, image = as_if_trained(torchvision.models.resnet50()), tmp_path / "a.png"
    Image.open(patterns / "val/rings/000.png").resize((256, 256)).save(image)
    torch.save(resnet.state_dict(), tmp_path / "tv.pth")
    flags = ["--config", "acnet_r50_in1k", "--out-dir", tmp_path]
    assert cli("infer", tmp_path / "tv.pth", image, *flags) == 0
    x = torchvision.models.ResNet50_Weights.IMAGENET1K_V1.transforms()(Image.open(image))
    expected = resnet(x[None]).softmax(1)[0].topk(10)
    found = read_json(tmp_path / "predictions.json")[0]["classes"]
    assert [row["label"] for row in found] == expected.indices.tolist()
    assert [row["score"] for row in found] == pytest.approx(expected.values.tolist(), rel=1e-3)


def test_a_classifier_starts_a_detector(tiny_config, shapes, tmp_path, capsys):
    small = ["model.backbone.base_channels=4", "model.head.in_channels=128"]
    flags = ["--demo", "--work-dir", tmp_path / "c", "--backbone", "shift4c_r50", "--cfg-options"]
    short = ["train_cfg.max_epochs=1", "train_dataloader.dataset.indices=16"]
    assert cli("train", "resnet50_in1k", *flags, *small, *short) == 0
    flags = ["--backbone", "shift4c_r50", "--backbone-weights", tmp_path / "c/epoch_1.pth"]
    assert cli("train", tiny_config, *flags, "--data-root", shapes, "--work-dir", tmp_path) == 0
    assert read_json(tmp_path / "metrics.json")["starting_weights"].endswith("c/epoch_1.pth")


def test_swaps_keep_a_classifiers_head_and_input_right():
    cfg = swap_backbone("resnet18_8xb16_cifar10", "acnet_r50", "torchvision://resnet50")
    assert cfg.model.backbone.cifar_stem and cfg.model.head.in_channels == 2048
    assert not cfg.data_preprocessor.to_rgb and preprocessing_of(cfg)["bgr_to_rgb"]
    assert preprocessing_of(load_config("resnet50_in1k"))["bgr_to_rgb"]


def test_the_model_index_lists_every_config():
    assert set(CONFIGS) <= set(mmpretrain.list_models())


@pytest.mark.parametrize("name", CONFIGS)
def test_shipped_configs_build_with_their_recipe(name):
    with torch.device("cpu" if name.startswith("resnet") else "meta"):
        model = mmpretrain.get_model(name)
        data = name.removesuffix("_short").rpartition("_")[2]
        classes = {"in1k": 1000, "cifar10": 10, "cifar100": 100}[data]
        assert model(torch.empty(1, 3, 32, 32)).shape == (1, classes)
    if name.startswith("shift") and classes == 1000:
        decay = model._config.optim_wrapper.optimizer.weight_decay
        assert decay == (1e-4 if model.backbone.multi_shift else 4e-5)


def test_visualize(classifier, patterns, tmp_path):
    assert cli("visualize", classifier, patterns / "val/rings/000.png", "--out-dir", tmp_path) == 0
    assert {path.stem for path in tmp_path.glob("*.png")} == {
        "gamma",
        "degrees",
        "receptive_fields",
    }


def test_the_default_form_paints_the_global_branchs_share():
    network, x = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3, bias=False)), torch.randn(3, 7, 9)
    make_adaptive(network)
    assert not visualize.maps_to_paint(visualize.measure(network, x))[1]
    layer = awake(network)[0]
    (painted,) = visualize.maps_to_paint(visualize.measure(network, x))[1].values()
    outputs, degrees = layer.outputs(x[None]), layer.degrees({})
    for row, column in np.ndindex(5, 7):
        far = (degrees["global"] * outputs["global"]).norm()
        near = sum((degrees[b] * outputs[b][0, :, row, column]).norm() for b in ("self", "local"))
        torch.testing.assert_close(painted[row, column], far / (far + near))


def test_receptive_fields_are_a_diamond_and_squares():
    rows, columns = (torch.arange(23) - 11).abs()[:, None], (torch.arange(23) - 11).abs()
    square = torch.maximum(rows, columns)
    for network, expected in (
        (visualize.ShiftResNet(50, "4c", num_stages=1), rows + columns <= 9),
        (visualize.ShiftResNet(50, "8c", num_stages=1), square <= 9),
        (visualize.ResNetSkeleton(50, num_stages=1), square <= 3),
    ):
        assert (visualize.receptive_field(network) > 0).equal(expected)


def test_onnx_and_its_notes_give_the_scores_of_infer(
    classifier, tiny_classifier, patterns, tmp_path
):
    onnx = pytest.importorskip("onnx")
    image, path = tmp_path / "a.png", tmp_path / "model.onnx"
    Image.open(patterns / "val/rings/000.png").resize((32, 32)).save(image)
    assert cli("infer", classifier, image, "--out-dir", tmp_path) == 0
    assert cli("export", classifier, "--out", path) == 0
    notes = {entry.key: json.loads(entry.value) for entry in onnx.load(path).metadata_props}
    assert notes["channel_order"] == "RGB"
    x = (np.array(Image.open(image)) - notes["mean"]) / notes["std"]
    (logits,) = run_onnx(path, torch.tensor(x).float().permute(2, 0, 1)[None])
    expected = {
        c["class"]: c["score"] for c in read_json(tmp_path / "predictions.json")[0]["classes"]
    }
    actual = dict(zip(notes["classes"], logits.softmax(1)[0].tolist(), strict=True))
    assert actual == pytest.approx(expected, abs=1e-4)
    assert notes["activation"] == "softmax" and notes["resize"]["size"] == [32, 32]
    assert cli("infer", path, image, "--out-dir", tmp_path) == 0
    best = read_json(tmp_path / "predictions.json")[0]["classes"]
    assert {c["class"]: c["score"] for c in best} == pytest.approx(expected, abs=1e-4)

    # The first release wrote no record.
    model = onnx.load(path)
    kept = ("mean", "std", "channel_order", "classes")
    onnx.helper.set_model_props(model, {key: json.dumps(notes[key]) for key in kept})
    onnx.save(model, first := tmp_path / "first.onnx")
    for file in (path, first):
        flags = ["--data-root", patterns, "--work-dir", tmp_path / file.stem]
        assert cli("test", tiny_classifier, file, *flags) == 0
        assert scores(tmp_path / file.stem) == scores(classifier.parent)
    assert cli("infer", first, image, "--config", tiny_classifier, "--out-dir", tmp_path) == 0
    assert read_json(tmp_path / "predictions.json")[0]["classes"] == best
