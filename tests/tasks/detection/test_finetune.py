"""The fine-tuning config: what it chooses, what the user's settings do to that, and its runs."""

import json
import random
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mmcv.transforms import Resize
from mmdet.structures.bbox import HorizontalBoxes
from mmengine.config import Config

from acshift_mm.compat import mmcv_ops
from acshift_mm.config.auto import RULES, open_slots, slots_in
from acshift_mm.config.job import Job
from acshift_mm.config.loading import load_config
from acshift_mm.config.plan import make_plan
from acshift_mm.errors import InputError
from acshift_mm.tasks.detection import choices
from acshift_mm.tasks.detection.object_crop import ObjectCrop
from acshift_mm.tasks.detection.survey import Survey
from tests.helpers import (
    FINETUNE,
    TINY_FINETUNE,
    assert_same_weights,
    cli,
    interrupted,
    opened,
    read_json,
    scores,
)

SAVED = "tiny_finetune.py"


def survey(images=500, sides=(1000, 600), boxes=((60, 60),), classes=None, overlaps=(0,)):
    """Each image has these boxes."""
    return Survey(
        np.array([sides] * images),
        np.array(list(boxes) * images),
        np.repeat(np.arange(images), len(boxes)),
        np.array(list(classes or "a" * len(boxes)) * images),
        np.array(overlaps),
    )


def chosen(data, config=FINETUNE, **flags):
    """Each rule's value in the loaders and the model, where all of its settings must agree."""
    cfg = make_plan(Job(str(config), **flags), load_config(config), None, None).cfg
    choices.fit_to_data(cfg, data)
    assert not open_slots(cfg)
    values = {}
    for slot in slots_in(cfg):
        if not slot.path.startswith(("train_pipeline", "test_pipeline")):
            values.setdefault(slot.rule, []).append(slot.value)
    values["vertical_flips"].pop(0)  # The horizontal ones.
    assert all(len({str(np.ravel(v)) for v in each}) == 1 for each in values.values())
    return {rule: each[0] for rule, each in values.items()}


def test_the_config_leaves_every_rule_open():
    assert {slot.rule for slot in open_slots(load_config(FINETUNE))} == set(RULES)


@pytest.mark.parametrize(
    ("data", "side"),
    [
        (survey(boxes=[(35, 35)]), 800),
        (survey(boxes=[(35, 35)] + [(200, 200)] * 20, classes="a" + "b" * 20), 800),
        (survey(boxes=[(300, 300)]), 416),
        (survey(sides=(200, 200)), 224),
        (survey(sides=(320, 200), boxes=[(4, 4)]), 640),
        (survey(sides=(6000, 4000), boxes=[(30, 30)]), 2048),
    ],
    ids=["small", "one_small_class", "large", "thumbnails", "twice_at_most", "huge"],
)
def test_the_size_follows_images_and_objects(data, side):
    assert chosen(data)["size"] == (side, side)


def test_crowds_get_more_proposals_and_detections():
    few, many = chosen(survey()), chosen(survey(50, boxes=[(60, 60)] * 150))
    names = ("proposals", "detections", "sampled_rois")
    assert [few[name] for name in names] == [300, 100, 96]
    assert [many[name] for name in names] == [1200, 300, 512]


@pytest.mark.parametrize(("images", "epochs", "batch"), [(12, 100, 2), (500, 6, 2), (9000, 6, 16)])
def test_the_schedule_follows_the_number_of_images(images, epochs, batch):
    values = chosen(survey(images, sides=(320, 320)))
    assert (values["epochs"], values["batch_size"]) == (epochs, batch)
    assert values["learning_rate"] == pytest.approx(1e-3 * (batch / 2) ** 0.5, rel=0.02)


@pytest.mark.parametrize(
    ("size", "epochs", "batch"), [(96, 12, 4), (224, 12, 4), (256, 9, 2), (320, 6, 2)]
)
def test_small_crops_get_more_epochs_and_a_larger_batch(size, epochs, batch):
    values = chosen(survey(500, sides=(200, 200)), size=size)
    assert (values["epochs"], values["batch_size"]) == (epochs, batch)


@pytest.mark.parametrize(("overlap", "threshold"), [(0, 0.4), (0.41, 0.5), (1, 0.6)])
def test_nms_spares_the_objects_that_overlap(overlap, threshold):
    assert chosen(survey(overlaps=[0] * 90 + [overlap] * 10))["nms_threshold"] == threshold


def test_the_survey_has_the_objects_that_are_trained_on():
    objects = [(7, 1, [0, 0, 10, 20], 0), (7, 1, [0, 0, 10, 5], 0), (7, 2, [0, 0, 10, 19], 0)]
    objects += [(8, 1, [0, 0, 9, 9], 1), (8, 3, [0, 0, 9, 9], 0)]
    keys = ("image_id", "category_id", "bbox", "iscrowd")
    content = dict(
        images=[dict(id=key, width=30, height=40) for key in (7, 8)],
        annotations=[dict(zip(keys, each, strict=True)) for each in objects],
    )
    file = SimpleNamespace(content=content, names={1: "a", 2: "b", 3: "c"})
    found = Survey.of([file, file], ["a", "b"])
    assert found.sides.tolist() == [[40, 30]] * 2 and found.counts.tolist() == [3, 3]
    assert found.boxes.tolist() == [[10, 20], [10, 5], [10, 19]] * 2
    assert found.overlaps.tolist() == [0.25, 0.25, 0] * 2
    with pytest.raises(InputError, match="no object"):
        Survey.of([file], ["d"])


def test_ranks_share_the_batch(monkeypatch):
    alone = chosen(data := survey(9000))
    monkeypatch.setattr(choices, "get_world_size", lambda: 4)
    assert chosen(data) == alone | dict(batch_size=alone["batch_size"] // 4)


@settings(max_examples=15)
@given(st.integers(0, 10**6))
def test_any_labels_give_anchors_that_overlap_most_objects(seed):
    draw = np.random.default_rng(seed)
    images, side = draw.integers(1, 40), draw.uniform(100, 3000)
    ratios = np.exp(draw.normal(draw.uniform(-1, 1), draw.uniform(0, 0.6), 4 * images))
    sizes = side * np.exp(draw.normal(draw.uniform(-3.5, -1.5), 0.3, 4 * images))
    boxes = np.stack([sizes / ratios**0.5, sizes * ratios**0.5], 1)
    owners = np.arange(4 * images) % images
    sides = np.array([[side, 0.7 * side]] * images)
    values = chosen(Survey(sides, boxes, owners, (owners % 3).astype(str), np.zeros(1)))
    assert values["size"][0] % 32 == 0 and 0 < values["crop"][0] <= values["size"][0]
    anchors = [
        (stride * scale / ratio**0.5, stride * scale * ratio**0.5)
        for stride in (4, 8, 16, 32, 64)
        for scale in values["anchor_scales"]
        for ratio in values["anchor_ratios"]
    ]
    covered = []
    for w, h in boxes * values["size"][0] / side:
        common = [(min(w, a) * min(h, b), a * b) for a, b in anchors]
        covered.append(max(both / (w * h + area - both) for both, area in common) > 0.45)
    assert np.mean(covered) >= 0.75


@pytest.mark.parametrize("scale", [(640, 640), (1333, 800), (200, 900)])
def test_the_survey_resizes_as_mmcv_does(scale):
    image = Resize(scale, keep_ratio=True)(dict(img=np.zeros((1000, 700, 3), np.uint8)))["img"]
    assert survey(1, (1000, 700)).resized(scale).sides[0] == pytest.approx(image.shape[:2], abs=1)


def test_flags_win_and_the_rest_follows_them():
    values = chosen(survey(boxes=[(40, 40)]), size=500, epochs=3, batch_size=8)
    names = ("size", "anchor_scales", "epochs", "validation_interval", "learning_rate")
    assert [values[name] for name in names] == [(500, 500), [5], 3, 2, 2e-3]


def test_options_and_a_config_of_ones_own_win(tmp_path):
    (own := tmp_path / "own.py").write_text(
        f"_base_ = {str(FINETUNE)!r}\n"
        "train_cfg = dict(max_epochs=12)\n"
        "model = dict(rpn_head=dict(anchor_generator=dict(ratios=[0.5, 1, 2])))\n"
    )
    options = {"val_dataloader.dataset.pipeline.1.scale": (1333, 800), "upright": False}
    options |= {"optim_wrapper.optimizer.lr": 0.1, "optim_wrapper.type": "OptimWrapper"}
    wanted = dict(epochs=12, anchor_ratios=[0.5, 1, 2], size=(1333, 800), vertical_flips=0.5)
    wanted |= dict(learning_rate=0.1, precision="OptimWrapper")
    values = chosen(survey(), own, cfg_options=options)
    assert {name: values[name] for name in wanted} == wanted
    assert chosen(survey(), own, epochs=4)["epochs"] == 4
    assert chosen(survey())["vertical_flips"] == 0


@pytest.mark.parametrize("step", ["val_dataloader", "train_dataloader"])
def test_the_size_flag_reaches_both_pipelines_when_a_config_sets_one(tmp_path, step):
    cfg = Config.fromfile(FINETUNE)
    next(each for each in cfg[step].dataset.pipeline if "scale" in each).scale = (640, 640)
    cfg.dump(own := tmp_path / "own.py")
    assert chosen(survey(), own, size=320)["size"] == (320, 320)


@pytest.mark.parametrize("has_it", [True, False])
def test_bfloat16_only_where_the_cpu_has_it(monkeypatch, has_it):
    monkeypatch.setattr(choices, "cpu_has_bfloat16", lambda: has_it)
    monkeypatch.setattr(choices, "get_device", lambda: "cpu")
    assert ("Amp" in chosen(survey())["precision"]) == (has_it and mmcv_ops.in_use())
    monkeypatch.setattr(choices, "get_device", lambda: "cuda")
    assert chosen(survey())["precision"] == "OptimWrapper"


@given(st.integers(0, 10**6))
def test_a_crop_holds_its_object_or_lies_within_it(seed):
    np.random.seed(seed)
    draw = random.Random(seed)
    width, height, crop = draw.randint(8, 90), draw.randint(8, 90), (40, 24)
    (x1, x2), (y1, y2) = (sorted(draw.sample(range(side + 1), 2)) for side in (width, height))
    image = np.zeros((height, width, 3), np.uint8)
    image[y1:y2, x1:x2] = 1
    boxes = HorizontalBoxes(np.float32([[0, 0, 1, 1], [x1, y1, x2, y2]]))
    out = ObjectCrop(crop)(dict(img=image, gt_bboxes=boxes, gt_ignore_flags=np.bool_([1, 0])))
    assert out["img"].shape[:2] == (min(height, 24), min(width, 40))
    left, top, right, bottom = map(int, out["gt_bboxes"].numpy()[-1])
    assert (right - left, bottom - top) == (min(x2 - x1, 40), min(y2 - y1, 24))
    assert out["img"][top:bottom, left:right].all()


def test_an_image_without_objects_is_cropped_too():
    nothing = dict(gt_bboxes=HorizontalBoxes(torch.empty(0, 4)), gt_ignore_flags=np.bool_([]))
    assert ObjectCrop((4, 6))(dict(img=np.zeros((9, 9, 3)), **nothing))["img"].shape == (6, 4, 3)


@pytest.fixture(scope="module")
def tune(shapes, tmp_path_factory):
    (config := tmp_path_factory.mktemp("config") / SAVED).write_text(TINY_FINETUNE)

    def tune(work, *flags, data=shapes, config=config):
        return cli("train", config, "--data-root", data, "--work-dir", work, "--seed", 0, *flags)

    tune.config = config
    return tune


@pytest.fixture(scope="module")
def tuned(tune, tmp_path_factory):
    work = tmp_path_factory.mktemp("tuned")
    assert tune(work, "--epochs", 8, "--size", 128, "--batch-size", 2) == 0
    return Path(read_json(work / "metrics.json")["checkpoint"])


def test_a_run_learns_and_saves_plain_values(tuned):
    assert scores(tuned.parent)["coco/bbox_mAP_50"] > 0 and "coco/segm_mAP" in scores(tuned.parent)
    assert "'auto'" not in (tuned.parent / SAVED).read_text()
    assert Config.fromfile(tuned.parent / SAVED).train_cfg.max_epochs == 8


@pytest.mark.parametrize("named", [True, False])
def test_a_test_repeats_the_score(tune, tuned, shapes, tmp_path, named):
    flags = ["--data-root", shapes, "--work-dir", tmp_path]
    assert cli("test", *[tune.config] * named, tuned, *flags) == 0
    assert scores(tmp_path) == scores(tuned.parent)


def test_resuming_keeps_the_choices_and_the_weights(tune, tuned, tmp_path, monkeypatch, capsys):
    every_epoch = ["--cfg-options", "default_hooks.checkpoint.interval=1"]
    with interrupted(lambda runner: runner.epoch == 7):
        assert tune(tmp_path, "--epochs", 8, "--size", 128, "--batch-size", 2, *every_epoch)
    assert "anchor ratios = [" in capsys.readouterr().out
    monkeypatch.setattr(choices.Choices, "detections", None)
    assert tune(tmp_path, "--resume") == 0
    assert "Changed from here on" not in capsys.readouterr().out
    assert_same_weights(tmp_path / tuned.name, tuned)


def test_on_resuming_only_an_open_rate_follows_the_batch(tune, tuned, tmp_path, capsys):
    (edited := tmp_path / SAVED).write_text(
        f"{TINY_FINETUNE}optim_wrapper = dict(optimizer=dict(lr=0.1))"
    )
    longer = ["--resume", tuned, "--epochs", 9]
    for batch in (2, 8):
        assert tune(tmp_path / "slip", *longer, "--batch-size", batch, config=edited) == 1
        assert "--cfg-options optim_wrapper.optimizer.lr=VALUE" in capsys.readouterr().err
    assert tune(tmp_path / "meant", *longer, "--batch-size", 8) == 0
    assert "optim_wrapper.optimizer.lr = 0.002 (it was 0.001)" in capsys.readouterr().out


def test_fine_tuning_again_keeps_the_anchors(tune, tuned, tmp_path, monkeypatch):
    monkeypatch.setattr(choices.Choices, "anchor_ratios", None)
    assert tune(tmp_path, "--epochs", 1, "--size", 64, "--cfg-options", f"load_from={tuned}") == 0
    before, after = (Config.fromfile(work / SAVED).model for work in (tuned.parent, tmp_path))
    assert after.rpn_head.anchor_generator == before.rpn_head.anchor_generator


def test_anchors_are_not_guessed_for_weights_without_a_record(
    tune, tuned, shapes, tmp_path, capsys
):
    torch.save(opened(tuned)["state_dict"], bare := tmp_path / "bare.pth")
    assert cli("test", tune.config, bare, "--data-root", shapes, "--work-dir", tmp_path / "t") == 1
    assert "Use the config that was saved" in capsys.readouterr().err


def test_it_exports_whole_and_shrinks(tuned, shapes, tmp_path, monkeypatch):
    pytest.importorskip("onnxscript")
    monkeypatch.setattr("acshift_mm.compress.shrink.shipper_for", lambda *_: None)  # Two exports.
    assert cli("export", tuned, "--whole-model", "--out", tmp_path / "model.onnx") == 0
    flags = ["--data-root", shapes, "--work-dir", tmp_path / "shrunk", "--max-loss", 1]
    assert cli("shrink", tuned, *flags, "--cfg-options", "train_cfg.max_epochs=1") == 0
    assert "coco/segm_mAP" in scores(tmp_path / "shrunk")


def test_boxes_alone_with_another_backbone(tune, shapes, tmp_path):
    shutil.copytree(shapes, data := tmp_path / "data")
    for path in data.glob("annotations/*.json"):
        content = read_json(path)
        content["annotations"] = [a | dict(segmentation=[]) for a in content["annotations"]]
        path.write_text(json.dumps(content))
    assert tune(tmp_path / "run", "--epochs", 1, "--backbone", "shift4c_r50", data=data) == 0
    assert {key.partition("_")[0] for key in scores(tmp_path / "run")} == {"coco/bbox"}


def test_unchecked_labels_leave_nothing_to_choose_from(tune, tmp_path, capsys):
    assert tune(tmp_path, "--cfg-options", "val_evaluator.format_only=True") == 1
    assert 'can be "auto" only with' in capsys.readouterr().err
