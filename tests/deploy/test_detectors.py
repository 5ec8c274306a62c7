"""Whole detectors in ONNX, against mmdet's own inference."""

import re
from functools import partial
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from mmdet.apis import inference_detector
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.registry import init_default_scope
from torch import nn
from torchvision.ops import box_iou

import acshift_mm
from acshift_mm.compat.openvino_import import import_openvino
from acshift_mm.config.loading import load_config
from acshift_mm.saved.model import SavedModel
from acshift_mm.tree import dicts_in
from tests.helpers import (
    ROOT,
    as_if_trained,
    awake,
    cli,
    onnx_example,
    onnx_notes,
    read_json,
    run_onnx,
    scores,
)

onnx = pytest.importorskip("onnx")
export = pytest.importorskip("acshift_mm.deploy.detection.export")

WIDTH = 16
DETECTORS = {
    "faster-rcnn_r50_fpn_1x_coco": dict(type="ResNet", depth=18),
    "cascade-mask-rcnn_r50_fpn_1x_coco": dict(type="ACNetResNet", depth=18),
    "retinanet_r50_fpn_1x_coco": dict(type="ShiftResNet", flatten=True),
    "fcos_r50-caffe_fpn_gn-head_1x_coco": dict(type="ResNet", depth=18),
}


def narrow(name, votes=False):
    cfg = load_config(name)
    backbone = cfg.model.backbone = dict(DETECTORS[name], base_channels=4)
    cfg.model.neck.in_channels = [(16 if "flatten" in backbone else 4) << n for n in range(4)]
    for part in dicts_in(cfg.model):
        for key in ("in_channels", "out_channels", "feat_channels", "conv_out_channels"):
            if part.get(key) == 256:
                part[key] = WIDTH
        small = dict(num_classes=3, fc_out_channels=32, stacked_convs=1, num_convs=1, nms_pre=200)
        part.update({key: value for key, value in small.items() if key in part})
        if part.get("type") == "Shared2FCBBoxHead" and votes:
            part.type = "VotingBBoxHead"
        if part.get("type") == "FCOSHead":
            part.norm_cfg = dict(type="GN", num_groups=2)
        if "max_per_img" in part:
            part.max_per_img //= 5
    for step in dicts_in(cfg.test_dataloader):
        if "scale" in step:
            step.scale = (200, 120)
    return cfg


@torch.no_grad()
def with_random_weights(cfg):
    init_default_scope("mmdet")
    model = MODELS.build(cfg.model)
    as_if_trained(awake(model.backbone))
    hooks = []

    def normalize(name, layer, inputs, output):
        if not hasattr(layer, "scaled"):
            spread = layer.scaled = output.std() * (4 if name.endswith("_reg") else 1)
            layer.weight /= spread
            return output / spread

    for name, layer in model.named_modules():
        if isinstance(layer, nn.Conv2d | nn.Linear) and not name.startswith("backbone"):
            layer.weight.normal_()
            hooks.append(layer.register_forward_hook(partial(normalize, name)))
    sample = DetDataSample(metainfo=dict(img_shape=(128, 128), scale_factor=(1, 1)))
    model.eval()(torch.randn(1, 3, 128, 128), [sample])
    for hook in hooks:
        hook.remove()
    if hasattr(head := getattr(model, "bbox_head", None), "conv_reg"):
        head.conv_reg.bias.fill_(2.5)  # FCOS predicts the logarithms of distances.
    model.cfg = cfg
    return model.eval()


@pytest.mark.parametrize(
    ("name", "votes"),
    [*((name, False) for name in DETECTORS), ("faster-rcnn_r50_fpn_1x_coco", True)],
)
def test_each_detector_gives_mmdets_detections(name, votes, tmp_path):
    cfg, path = narrow(name, votes), tmp_path / "model.onnx"
    if "caffe" in name:
        cfg.model.data_preprocessor.std = [60.0] * 3
    cfg.dump(config := tmp_path / "config.py")
    torch.save((reference := with_random_weights(cfg)).state_dict(), tmp_path / "weights.pth")
    flags = ["--config", config, "--whole-model", "--out", path]
    assert cli("export", tmp_path / "weights.pth", *flags) == 0
    onnx.checker.check_model(graph := onnx.load(path), full_check=True)
    assert {node.domain for node in graph.graph.node} == {""}
    model = acshift_mm.load(path, score_thr=0)
    for shape in ((120, 160), (333, 211), (30, 190)):
        pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
        with export.StableSorts():
            actual, expected = model(pixels), inference_detector(reference, pixels).pred_instances
        assert len(expected) >= 10 and actual.labels.tolist() == expected.labels.tolist()
        np.testing.assert_allclose(actual.boxes, expected.bboxes, atol=0.02)
        np.testing.assert_allclose(actual.scores, expected.scores, atol=1e-4)
        if "mask" in name:
            assert (actual.masks != expected.masks.numpy()).sum() <= 1e-3 * expected.masks.sum() > 0
    assert acshift_mm.load(path, score_thr=1)(pixels).boxes.shape == (0, 4)


@pytest.fixture(scope="module")
def in_pytorch(trained, tiny_config, shapes, tmp_path_factory):
    """A detector this small gives many proposals the same score."""
    flags = ["--data-root", shapes, "--work-dir", work := tmp_path_factory.mktemp("test")]
    with export.StableSorts():
        assert cli("test", tiny_config, trained / "epoch_12.pth", *flags) == 0
    return work


def test_test_gives_the_ap_of_pytorch(shipped, in_pytorch, tiny_config, shapes, tmp_path):
    assert cli("test", tiny_config, shipped, "--data-root", shapes, "--work-dir", tmp_path) == 0
    assert scores(tmp_path) == pytest.approx(scores(in_pytorch), abs=2e-3)
    assert scores(tmp_path)["coco/bbox_mAP_50"] > 0
    run = read_json(tmp_path / "metrics.json")
    assert "onnxruntime" in run["versions"] and "parameters" not in run


@pytest.mark.parametrize("shape", [(1, 1), (5, 300), (97, 65)])
def test_any_size_and_no_detections(shipped, shape, tmp_path):
    images = torch.randn(1, 3, *shape)
    boxes, *_ = run_onnx(shipped, images)
    assert (boxes >= 0).all() and (boxes <= torch.tensor(shape[::-1] * 2)).all()
    model = onnx.load(shipped)
    threshold = next(each for each in model.graph.initializer if each.name == "score_thr")
    threshold.CopyFrom(onnx.numpy_helper.from_array(np.array(1, "f"), threshold.name))
    onnx.save(model, path := tmp_path / "strict.onnx")
    assert [tuple(y.shape) for y in run_onnx(path, images)] == [(0, 4), (0,), (0,), (0, 28, 28)]
    found = acshift_mm.load(path)(np.zeros((40, 50, 3), np.uint8))
    assert len(found) == 0 and found.masks.shape == (0, 40, 50)


@pytest.mark.skipif(not find_spec("openvino"), reason="needs OpenVINO")
def test_openvino_runs_the_file(shipped):
    images, settings = torch.randn(1, 3, 100, 130), dict(INFERENCE_PRECISION_HINT="f32")
    outputs = import_openvino().Core().compile_model(shipped, "CPU", settings)(images.numpy())
    for actual, expected in zip(outputs.values(), run_onnx(shipped, images), strict=True):
        np.testing.assert_allclose(actual, expected, atol=0.01)


def test_the_example_in_the_docs_needs_nothing_of_ours(shipped, monkeypatch):
    code = onnx_example()
    assert set(re.findall(r"^import (\w+)", code, re.M)) == {"json", "numpy", "onnxruntime"}
    monkeypatch.chdir(shipped.parent)
    # At twice the network's size, OpenCV's rounding to bytes changes no pixel.
    photo = np.random.default_rng(0).integers(0, 256, (96, 128, 3), np.uint8)
    photo = photo.repeat(2, 0).repeat(2, 1)
    exec(code, names := dict(photo=photo))
    expected = acshift_mm.load(shipped, score_thr=0)(photo, channel_order="RGB")
    np.testing.assert_allclose(names["boxes"], expected.boxes, atol=0.05)
    assert (np.array(names["masks"]) != expected.masks).sum() <= 1e-3 * expected.masks.sum() > 0


def test_the_file_names_no_path_of_this_machine(shipped, shapes):
    assert onnx_notes(shipped)["resize"] == dict(
        short_side=128, long_side=128, interpolation="bilinear", antialias=False
    )
    content = shipped.read_bytes()
    assert not any(str(path).encode() in content for path in (ROOT, shapes.parent))


@pytest.mark.parametrize(
    "config, message",
    [
        ("atss_r50_fpn_1x_coco", "ATSS cannot"),
        ("faster-rcnn_r50_fpn_soft-nms_1x_coco", "rcnn.nms.type=soft_nms"),
        ("faster-rcnn_r50-caffe_c4-1x_coco", "shared_head.type=ResLayer"),
        ("faster-rcnn_r50-dconv-c3-c5_fpn_1x_coco", "deformable convolutions in model.backbone"),
        ("dh-faster-rcnn_r50_fpn_1x_coco", "DoubleHeadRoIHead"),
        ("rtmdet-ins_tiny_8xb32-300e_coco", "RTMDetInsSepBNHead"),
    ],
)
def test_another_detector_is_refused_by_name(config, message, tmp_path, capsys):
    torch.save({"backbone.conv1.weight": torch.zeros(1)}, weights := tmp_path / "weights.pth")
    flags = ["--config", config, "--whole-model", "--out", tmp_path / "a.onnx"]
    assert cli("export", weights, *flags) == 1
    assert message in (error := capsys.readouterr().err) and not (tmp_path / "a.onnx").exists()
    assert ("its backbone is exported" in error) == ("_r50" in config)


@pytest.mark.parametrize("spoiled", ["nothing", "boxes", "scores", "labels", "masks", "count"])
@torch.no_grad()
def test_the_check_finds_a_detector_that_differs(spoiled, trained, shipped):
    saved = SavedModel.read(trained / "epoch_12.pth")
    whole = export.whole_detector(saved.config(), saved)

    def run(images, constants):
        outputs = dict(zip(whole.outputs, run_onnx(shipped, images), strict=True))
        kept = 5 if spoiled == "count" else None
        return [y[:kept] + (name == spoiled) for name, y in outputs.items()]

    assert (whole.error(run, torch.randn(1, 3, 100, 130)) > 1e-3) == (spoiled != "nothing")


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--amp"], "--amp does not apply"),
        (["--cfg-options", "model.test_cfg.rcnn.score_thr=0.5"], "runs as it is"),
        (["--backbone", "shift4c_r50"], "Leave out --backbone"),
    ],
)
def test_what_would_change_the_file_is_refused(
    flags, message, shipped, tiny_config, shapes, tmp_path, capsys
):
    assert cli("test", tiny_config, shipped, "--data-root", shapes, "--work-dir", tmp_path, *flags)
    assert message in capsys.readouterr().err


def test_a_file_in_the_wrong_place_is_refused(
    shipped, tiny_config, tiny_classifier, shapes, patterns, tmp_path, capsys
):
    (cut := tmp_path / "cut.ONNX").write_bytes(shipped.read_bytes()[:5000])
    work = ["--work-dir", tmp_path]
    for message, command in {
        "is for detection": ["test", tiny_classifier, shipped, "--data-root", patterns, *work],
        "only `test`": ["train", tiny_config, "--resume", shipped, "--data-root", shapes, *work],
        "not a whole ONNX file": ["infer", cut, shapes],
    }.items():
        assert cli(*command) == 1
        assert message in capsys.readouterr().err


def test_int8_prints_what_test_gives(trained, in_pytorch, tiny_config, shapes, tmp_path, capsys):
    path, data = tmp_path / "a.onnx", ["--data-root", shapes]
    flags = ["--whole-model", "--int8", "--out", path, *data]
    assert cli("export", trained / "epoch_12.pth", *flags) == 0
    printed = capsys.readouterr().out
    assert "on 8 training images" in printed and "As in" not in printed
    assert cli("test", tiny_config, path, *data, "--work-dir", tmp_path) == 0
    for name, work in (("float32", in_pytorch), ("int8", tmp_path)):
        row = re.search(rf"^{name} +(\S+) +(\S+)$", printed, re.M).groups()
        expected = [scores(work)[f"coco/{kind}_mAP"] for kind in ("bbox", "segm")]
        assert list(map(float, row)) == pytest.approx(expected, abs=2e-3)
    kinds = {each.data_type for each in onnx.load(path).graph.initializer if len(each.dims) == 4}
    assert onnx.TensorProto.INT8 in kinds


@torch.no_grad()
def test_the_check_compares_tied_scores_and_needs_something_to_compare(trained, shipped):
    saved = SavedModel.read(trained / "epoch_12.pth")
    whole, images = export.whole_detector(saved.config(), saved), torch.randn(1, 3, 100, 130)
    for parameter in whole.model.roi_head.bbox_head.fc_cls.parameters():
        parameter.zero_()
    boxes, scores, *others = run_onnx(shipped, images)
    assert whole.error(lambda *_: (boxes, scores * 0 + 0.25, *others), images) > 1e-3
    whole.model.roi_head.bbox_head.fc_cls.bias[-1] = 200
    assert whole.error(lambda *_: [y[:0] for y in (boxes, scores, *others)], images) is None


def test_agnostic_nms_holds_for_80_classes(tmp_path):
    cfg = narrow("faster-rcnn_r50_fpn_1x_coco")
    cfg.model.roi_head.bbox_head.num_classes = 80
    cfg.model.test_cfg.rcnn.nms.class_agnostic = True
    cfg.dump(config := tmp_path / "config.py")
    torch.save(with_random_weights(cfg).state_dict(), weights := tmp_path / "weights.pth")
    assert (
        cli("export", weights, "--config", config, "--whole-model", "--out", tmp_path / "a.onnx")
        == 0
    )
    pixels = np.random.default_rng(0).integers(0, 256, (120, 200, 3), np.uint8)
    boxes = torch.from_numpy(acshift_mm.load(weights, config, score_thr=0)(pixels).boxes)
    assert len(boxes) > 1 and box_iou(boxes, boxes).triu(1).nan_to_num().max() <= 0.5
