"""Whole runs on VOC and YOLO labels, without masks or a split, and with VOC's own metric."""

import shutil

import pytest

from tests.helpers import cli, opened, read_json, scores
from tests.tasks.detection import layouts

SIDE = 128


def objects_of(shapes, split):
    content = read_json(shapes / f"annotations/instances_{split}.json")
    for image in content["images"]:
        own = [a for a in content["annotations"] if a["image_id"] == image["id"]]
        yield shapes / split / image["file_name"], own


NAMES = ("circle", "square", "triangle")


def write_voc(shapes, root, first=0, spell=str):
    for split in ("train", "val"):
        for path, objects in (listed := list(objects_of(shapes, split))):
            boxes = [(spell(NAMES[a["category_id"] - 1]), a["bbox"]) for a in objects]
            text = layouts.xml(path.stem, boxes, first=first).replace("<size>", "<was>")
            layouts.put(root / f"Annotations/{path.stem}.xml", text.replace("</size>", "</was>"))
            (root / "JPEGImages").mkdir(exist_ok=True)
            shutil.copy(path, root / "JPEGImages")
        layouts.put(root / f"ImageSets/Main/{split}.txt", layouts.lines(p.stem for p, _ in listed))
    return root


@pytest.fixture
def score(trained, tmp_path):
    def score(*flags, config=()):
        assert (
            cli("test", *config, trained / "epoch_12.pth", "--work-dir", tmp_path / "w", *flags)
            == 0
        )
        return scores(tmp_path / "w")

    return score


def test_voc_boxes_score_as_their_coco_file(shapes, trained, score, tmp_path):
    found = score("--data-root", write_voc(shapes, tmp_path / "voc"))
    assert found["coco/bbox_mAP"] == scores(trained)["coco/bbox_mAP"] > 0
    assert "coco/segm_mAP" not in found


def test_yolo_polygons_score_as_their_coco_file(shapes, trained, score, tmp_path):
    """Without names, the numbers count the model's classes."""
    root = shutil.copytree(shapes / "val", tmp_path / "photos")
    for path, objects in objects_of(shapes, "val"):
        rows = ([a["category_id"] - 1, *(v / SIDE for v in a["segmentation"][0])] for a in objects)
        layouts.put(root / f"{path.stem}.txt", layouts.lines(" ".join(map(str, r)) for r in rows))
    found = score("--data-root", root)
    for key in ("coco/bbox_mAP", "coco/segm_mAP", "coco/segm_mAP_50"):
        assert found[key] == scores(trained)[key]


def voc_ap(work, shapes):
    """Return VOC's AP of the saved detections, by mmdet's own function."""
    import numpy as np
    from mmdet.evaluation import eval_map

    def corners(entry):
        x, y, w, h = entry["bbox"]
        return [x, y, x + w, y + h]

    listed, found, truth = read_json(work / "detections.bbox.json"), [], []
    for number, (_, objects) in enumerate(objects_of(shapes, "val"), 1):
        own = [d for d in listed if d["image_id"] == number]
        found.append(
            [
                np.array([[*corners(d), d["score"]] for d in own if d["category_id"] == n]).reshape(
                    -1, 5
                )
                for n in (1, 2, 3)
            ]
        )
        labels = np.array([a["category_id"] - 1 for a in objects])
        truth.append(dict(bboxes=np.array(list(map(corners, objects))), labels=labels))
    return eval_map(found, truth, logger="silent", nproc=1, use_legacy_coordinate=True)[0]


VOC_METRIC = "test_evaluator = dict(_delete_=True, type='VOCMetric', eval_mode='area')\n"


def xml_config(tiny_config, root, classes):
    dataset = dict(data_root=str(root), ann_file="ImageSets/Main/val.txt", test_mode=True)
    dataset |= dict(data_prefix=dict(sub_data_root=""), metainfo=dict(classes=classes))
    # The labels are loaded before the resize, where they would be scored at the wrong scale.
    own = f"dict(type='XMLDataset', pipeline=[load, labels, resize, pack], **{dataset})"
    wrapped = f"dict(_delete_=True, type='ConcatDataset', datasets=[{own}])"
    text = f"{tiny_config.read_text()}{VOC_METRIC}test_dataloader = dict(dataset={wrapped})"
    layouts.put(root / "config.py", text)
    return [root / "config.py"]


def test_an_xml_dataset_with_vocs_metric(shapes, trained, tiny_config, score, tmp_path):
    root = write_voc(shapes, tmp_path / "voc", first=1, spell=str.upper)
    found = score(config=xml_config(tiny_config, root, NAMES))
    assert (
        found["pascal_voc/mAP"] == pytest.approx(voc_ap(trained, shapes))
        and found["pascal_voc/mAP"]
    )
    assert "Confusion matrix" in (tmp_path / "w/report.html").read_text(encoding="utf-8")


def test_vocs_metric_under_a_pipeline_without_labels(shapes, trained, tiny_config, score, tmp_path):
    layouts.put(config := tmp_path / "config.py", tiny_config.read_text() + VOC_METRIC)
    found = score("--data-root", shapes, config=[config])
    assert found["pascal_voc/mAP"] == pytest.approx(voc_ap(trained, shapes))


def test_a_name_in_the_xml_files_that_the_model_lacks(
    shapes, trained, tiny_config, tmp_path, capsys
):
    root = write_voc(shapes, tmp_path / "voc", spell=lambda name: name.replace("square", "sqare"))
    config = xml_config(tiny_config, root, NAMES)
    assert cli("test", *config, trained / "epoch_12.pth", "--work-dir", tmp_path / "w") == 1
    assert "the model lacks (sqare)" in capsys.readouterr().err


@pytest.fixture(scope="module")
def boxes_run(shapes, trained, tiny_config, tmp_path_factory):
    """A mask detector, fine-tuned on boxes that have no split."""
    root = write_voc(shapes, tmp_path_factory.mktemp("boxes") / "voc")
    shutil.rmtree(root / "ImageSets")
    flags = ["--data-root", root, "--split", 0.4, "--epochs", 1, "--work-dir", root.parent / "run"]
    assert (
        cli("train", tiny_config, *flags, "--cfg-options", f"load_from={trained}/epoch_12.pth") == 0
    )
    return root, root.parent / "run"


def test_boxes_train_without_the_mask_head_and_the_split_is_saved(boxes_run):
    root, run = boxes_run
    assert not any("mask" in key for key in opened(run / "epoch_1.pth")["state_dict"])
    split, data = read_json(run / "split.json"), read_json(run / "metrics.json")["data"]
    assert sorted(split["train"] + split["val"]) == sorted(map(str, root.glob("JPEGImages/*")))
    assert [len(split[side]) for side in data] == [part["size"] for part in data.values()]


def test_later_commands_keep_to_that_split(boxes_run, tiny_config, tmp_path, capsys):
    (root, run), place = boxes_run, ["--work-dir", tmp_path / "w"]
    moved = shutil.copytree(root, tmp_path / "moved")
    assert (
        cli("export", run / "epoch_1.pth", "--format", "safetensors", "--out", tmp_path / "m") == 0
    )
    for arguments in ([run / "epoch_1.pth"], [tiny_config, tmp_path / "m", "--data-root", moved]):
        assert cli("test", *arguments, *place) == 0
        assert scores(tmp_path / "w") == scores(run)
    assert cli("test", run / "epoch_1.pth", "--data-root", moved, "--split", 0.9, *place) == 1
    assert "would score it on its training images" in capsys.readouterr().err
    shutil.copy(run / "epoch_1.pth", tmp_path / "w")
    assert cli("train", tiny_config, "--data-root", moved, "--resume", *place) == 0
    assert scores(tmp_path / "w") == scores(run)


def test_a_model_from_the_saved_config_knows_the_split_too(boxes_run, tmp_path):
    root, run = boxes_run
    assert cli("train", run / "tiny.py", "--work-dir", tmp_path) == 0
    assert cli("test", tmp_path / "epoch_1.pth", "--data-root", root, "--work-dir", tmp_path) == 0
    scored = read_json(tmp_path / "metrics.json")["data"]["test"]["size"]
    assert scored == len(read_json(run / "split.json")["val"])


def test_other_data_is_scored_whole(boxes_run, tmp_path):
    root = shutil.copytree(boxes_run[0], tmp_path / "other")
    for path in list(root.glob("*/*")):
        path.rename(path.with_name(f"new {path.name}"))
    assert (
        cli("test", boxes_run[1] / "epoch_1.pth", "--data-root", root, "--work-dir", tmp_path) == 0
    )
    assert read_json(tmp_path / "metrics.json")["data"]["test"]["size"] == 12


def test_int8_calibrates_on_the_training_side(boxes_run):
    from acshift_mm.config.job import Job
    from acshift_mm.tasks.detection.sources import training_paths

    root, run = boxes_run
    assert (
        training_paths(Job("", data_root=root, split=0.4)) == read_json(run / "split.json")["train"]
    )


def test_split_is_refused_where_the_data_has_one(shapes, tiny_config, tmp_path, capsys):
    assert (
        cli("train", tiny_config, "--data-root", shapes, "--split", 0.5, "--work-dir", tmp_path)
        == 1
    )
    assert "--split applies to a --data-root without a split" in capsys.readouterr().err


def test_shrink_keeps_masks_or_refuses(boxes_run, trained, tmp_path, capsys):
    flags = ["--data-root", boxes_run[0], "--work-dir", tmp_path]
    assert cli("shrink", trained / "epoch_12.pth", *flags) == 1
    assert "gives masks, and the data has none" in capsys.readouterr().err
