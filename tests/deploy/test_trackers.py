"""Our re-ID models in mmdet's trackers, and mmdet's own with our backbones."""

from pathlib import Path
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
import torch
from mmdet.apis import inference_mot, init_track_model
from mmdet.registry import MODELS
from mmengine.registry import DefaultScope
from mmengine.runner import Runner
from mmengine.structures import InstanceData

import acshift_mm
from acshift_mm.config.loading import find_config, load_config
from acshift_mm.deploy.opening import open_model
from acshift_mm.errors import InputError
from tests.helpers import ROOT, cli, onnx_notes, opened, read_json, scores

pytest.importorskip("torchreid")
pytest.importorskip("motmetrics")
pytestmark = pytest.mark.filterwarnings("ignore:dataset_meta")
DEEPSORT = "deepsort_faster-rcnn_r50_fpn_8xb2-4e_mot17halftrain_test-mot17halfval.py"
STRONGSORT = "strongsort_yolox_x_8xb4-80e_crowdhuman-mot17halftrain_test-mot17halfval.py"
BOXES = [(10, 20, 50, 110), (70, 5, 100, 60)]
OLD = ROOT / "tests/format1/files"


@pytest.fixture(autouse=True)
def _scope():
    with DefaultScope.overwrite_default_scope("mmdet"):
        yield


def tracker(name, checkpoint, **reid):
    """Build mmdet's tracker with our re-ID model. Its detector finds BOXES, but not in frame 3."""

    def predict(_, samples):
        count = 0 if samples[0].frame_id == 3 else 2
        samples[0].pred_instances = InstanceData(
            bboxes=torch.tensor(BOXES).float(), scores=torch.ones(2), labels=torch.zeros(2).long()
        )[:count]
        return samples

    cfg = load_config(name)
    cfg.model.update(detector=None, reid=None)
    cfg.model.reid = dict(type="TrainedReID", checkpoint=str(checkpoint))
    cfg.model.tracker.reid.update(reid)
    cfg.test_dataloader.dataset.pipeline[0].transforms[1].scale = (150, 120)
    if "cmc" in cfg.model:
        cfg.model.update(cmc=None, postprocess_model=None)
    model = init_track_model(cfg, device="cpu")
    model.init_weights()
    model.detector, model.postprocess_model = Mock(predict=predict), Mock(forward=lambda x: x)
    return model


@pytest.mark.parametrize(
    ("name", "file"), [(DEEPSORT, None), (STRONGSORT, None), (DEEPSORT, "exports/reid.onnx")]
)
def test_a_tracker_gets_the_embeddings_of_load(name, file, trinet):
    checkpoint = OLD / file if file else trinet / "iter_6.pth"
    model = tracker(name, checkpoint, **(dict(match_score_thr=0.5) if file else {}))
    model.register_parameter("of_the_detector", torch.nn.Parameter(torch.zeros(1)))
    frame = cv2.resize(np.random.randint(0, 256, (12, 15, 3), np.uint8), (150, 120))
    expected = acshift_mm.load(checkpoint)([frame[y1:y2, x1:x2] for x1, y1, x2, y2 in BOXES])
    for number in range(5):
        inference_mot(model, frame, number, 5)
    assert model.tracker.ids == [0, 1]
    assert [len(track.frame_ids) for track in model.tracker.tracks.values()] == [4, 4]
    np.testing.assert_allclose(model.tracker.get("embeds"), expected, rtol=1e-4, atol=1e-5)


def test_deepsort_takes_the_models_threshold_in_place_of_mmdets(trinet):
    def threshold(*arguments, **reid):
        return tracker(*arguments, **reid).tracker.reid["match_score_thr"]

    ours = trinet / "iter_6.pth"
    assert threshold(DEEPSORT, ours) == open_model(ours).record.max_distances[0]
    assert threshold(DEEPSORT, ours, match_score_thr=1.5) == 1.5
    assert threshold(STRONGSORT, ours) == 0.3
    with pytest.raises(InputError, match="holds no threshold"):
        tracker(DEEPSORT, OLD / "reid/iter_4.pth")


def test_a_swap_says_that_it_leaves_the_reid_model(capsys):
    cfg = acshift_mm.swap_backbone(DEEPSORT, "acnet_r50")
    assert cfg.model.detector.backbone.type == "ACNetResNet"
    assert cfg.model.reid.backbone.type == "mmpretrain.ResNet"
    assert "model.reid stays as it is" in capsys.readouterr().out


BASE_REID = f"""
_base_ = {str(find_config("reid_r50_8xb32-6e_mot17train80_test-mot17val20.py"))!r}
model = dict(
    backbone=dict(depth=18, base_channels=4, stem_channels=4),
    head=dict(in_channels=32, fc_channels=16, out_channels=8, num_classes=4),
    init_cfg=None,
)
dataset = dict(data_root="", ann_file="list.txt", data_prefix=dict(img_path=""))
loader = dict(num_workers=0, persistent_workers=False, dataset=dataset)
val_dataloader = test_dataloader = loader
triplets = dict(triplet_sampler=dict(num_ids=2, ins_per_id=2))
train_dataloader = dict(loader, dataset=dict(dataset, **triplets))
train_cfg = dict(max_epochs=1)
"""


def test_mmdets_own_reid_model_gives_embeddings(people, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    photos = sorted(next(people.rglob("bounding_box_train")).iterdir())[:24]
    Path("list.txt").write_text("".join(f"{p} {n // 6}\n" for n, p in enumerate(photos)))
    Path("base.py").write_text(BASE_REID)
    assert cli("train", "base.py", "--backbone", "acnet_r18", "--work-dir", "run") == 0
    started = acshift_mm.swap_backbone("base.py", "acnet_r18", "hf://timm/resnet18.a1_in1k")
    assert MODELS.build(started.model.data_preprocessor)
    assert cli("test", checkpoint := "run/epoch_1.pth", "--work-dir", "tested") == 0
    assert scores("tested") == scores("run")

    cfg = load_config("run/base.py")
    (theirs := MODELS.build(cfg.model)).load_state_dict(opened(checkpoint)["state_dict"])

    with torch.no_grad():
        batches = Runner.build_dataloader(cfg.test_dataloader)
        expected = [theirs.eval().test_step(batch)[0].pred_feature for batch in batches]
    assert cli("export", checkpoint, "--out", "model.onnx") == 0
    assert onnx_notes("model.onnx")["channel_order"] == "BGR"  # Despite its to_rgb=True.
    for model in (checkpoint, "model.onnx"):
        assert cli("infer", model, *photos, "--gallery", *photos) == 0
        found = np.load("outputs/embeddings.npz")["embeddings"]
        np.testing.assert_allclose(found, torch.stack(expected), rtol=1e-3, atol=1e-5)
        assert len(read_json("outputs/matches.json")) == len(photos)
    capsys.readouterr()
    assert cli("test", "model.onnx") == 1
    assert "from its checkpoint" in capsys.readouterr().err
