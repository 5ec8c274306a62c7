"""RTMDet and YOLOX in ONNX, against mmdet's own inference."""

from importlib.util import find_spec

import numpy as np
import pytest
import torch
from mmdet.apis import inference_detector
from mmdet.registry import MODELS
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import init_default_scope

import acshift_mm
from acshift_mm.compat.openvino_import import import_openvino
from acshift_mm.config.loading import load_config
from acshift_mm.deploy.metadata import resize_notes
from acshift_mm.tree import dicts_in
from tests.helpers import as_if_trained, cli, onnx_example, onnx_notes, run_onnx

pytest.importorskip("onnx")


def narrow(name):
    cfg = load_config(name)
    cfg.model.backbone.update(deepen_factor=0.1, widen_factor=0.0625, init_cfg=None)
    cfg.model.neck.update(in_channels=[16, 32, 64], out_channels=16)
    cfg.model.bbox_head.update(in_channels=16, feat_channels=16, num_classes=3, stacked_convs=1)
    cfg.model.test_cfg.update(score_thr=0.25, max_per_img=20)  # YOLOX has no such limit.
    for step in dicts_in(cfg.test_dataloader):
        step.update({key: (128, 128) for key in ("scale", "size") if key in step})
    return cfg


@torch.no_grad()
def with_random_weights(cfg, images):
    init_default_scope("mmdet")
    model = as_if_trained(revert_sync_batchnorm(MODELS.build(cfg.model)))
    model.train()(model.data_preprocessor(dict(inputs=images))["inputs"])
    for layer in getattr(model.bbox_head, "rtm_reg", ()):
        layer.bias.fill_(2)
    for layer in getattr(model.bbox_head, "multi_level_conv_reg", ()):
        layer.weight /= 10  # These give logarithms of sizes.
    model.cfg = cfg
    return model.eval()


def photo(*shape):
    return np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)


@pytest.fixture(scope="module", params=["rtmdet_tiny_8xb32-300e_coco", "yolox_tiny_8xb8-300e_coco"])
def exported(request, tmp_path_factory):
    folder, cfg = tmp_path_factory.mktemp("exported"), narrow(request.param)
    reference = with_random_weights(cfg, list(torch.rand(4, 3, 128, 128) * 255))
    cfg.dump(folder / "config.py")
    torch.save(reference.state_dict(), folder / "weights.pth")
    flags = ["--config", folder / "config.py", "--whole-model", "--out", folder / "detector.onnx"]
    assert cli("export", folder / "weights.pth", *flags) == 0
    return folder / "detector.onnx", reference


@pytest.mark.parametrize("shape", [(128, 128), (120, 160), (333, 211)])
def test_the_file_gives_mmdets_detections(exported, shape):
    path, reference = exported
    expected = inference_detector(reference, photo(*shape)).pred_instances
    actual = acshift_mm.load(path, score_thr=0.25)(photo(*shape))
    assert len(actual) == len(expected) >= 10
    twins = torch.cdist(expected.bboxes, torch.from_numpy(actual.boxes), torch.inf).argmin(1)
    assert actual.labels[twins].tolist() == expected.labels.tolist()
    np.testing.assert_allclose(actual.boxes[twins], expected.bboxes, atol=0.02)
    np.testing.assert_allclose(actual.scores[twins], expected.scores, atol=1e-4)


def test_no_detections(exported):
    assert acshift_mm.load(exported[0], score_thr=1)(photo(50, 70)).boxes.shape == (0, 4)


@pytest.mark.skipif(not find_spec("openvino"), reason="needs OpenVINO")
def test_openvino_runs_the_file_at_an_odd_size(exported):
    images, settings = torch.randn(1, 3, 97, 130), dict(INFERENCE_PRECISION_HINT="f32")
    scores = import_openvino().Core().compile_model(exported[0], "CPU", settings)(images.numpy())[1]
    assert len(scores) > 0
    np.testing.assert_allclose(scores, run_onnx(exported[0], images)[1], atol=1e-4)


def test_the_example_in_the_docs_pads_as_the_pipeline_does(exported, monkeypatch):
    path, reference = exported
    assert onnx_notes(path)["resize"].items() >= dict(pad_to=[128, 128], pad_value=114).items()
    monkeypatch.chdir(path.parent)
    exec(onnx_example(), names := dict(photo=photo(100, 128)))
    expected = inference_detector(reference, photo(100, 128)[..., ::-1].copy()).pred_instances
    np.testing.assert_allclose(names["scores"], expected.scores, atol=1e-4)


@pytest.mark.parametrize(
    "scale, pad",
    [
        ((640, 480), dict(pad_to_square=True)),
        ((640, 640), dict(size_divisor=32)),
        ((640, 640), dict(size=(640, 640), pad_val=dict(img=(1, 2, 3)))),
        ((640, 640), dict(size=(640, 640), padding_mode="edge")),
    ],
)
def test_other_padding_is_given_as_steps(scale, pad):
    steps = [dict(type="Resize", scale=scale, keep_ratio=True), dict(type="Pad", **pad)]
    assert resize_notes(steps) == dict(steps=steps)
