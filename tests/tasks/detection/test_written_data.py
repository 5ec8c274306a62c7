"""Whole runs on data sets that a config describes, and on images that cannot be read."""

import json
import shutil

import cv2
import numpy as np
import pycocotools.mask as rle
import pytest
import torch
from PIL import Image

from acshift_mm.data import image_loader
from acshift_mm.saved.model import SCORING, SavedModel
from acshift_mm.tasks.detection import pictures
from tests.helpers import assert_same_weights, cli, opened, read_json, scores

VAL = "annotations/instances_val.json"


@pytest.fixture
def root(shapes, tmp_path):
    return shutil.copytree(shapes, tmp_path / "data")


def extend(config, tmp_path, text):
    (tmp_path / "config.py").write_text(f"{config.read_text()}\n{text}")
    return tmp_path / "config.py"


def part(root, split, name, change, **more):
    content = read_json(root / f"annotations/instances_{split}.json")
    change(content)
    (root / name).write_text(json.dumps(content))
    place = dict(data_root=str(root), ann_file=name, data_prefix=dict(img=split), **more)
    steps = "[load, labels, resize, pack]" if split == "train" else "[load, resize, pack]"
    return f"dict(type='CocoDataset', pipeline={steps}, **{place})"


def concat(loop, *parts):
    joined = f"dict(_delete_=True, type='ConcatDataset', datasets=[{', '.join(parts)}])"
    return f"{loop}_dataloader = dict(dataset={joined})\n"


def only_classes(*ids):
    def change(content):
        """Each file numbers its own classes from 1."""
        content["categories"] = [
            dict(c, id=ids.index(c["id"]) + 1) for c in content["categories"] if c["id"] in ids
        ]
        kept = [a for a in content["annotations"] if a["category_id"] in ids]
        content["annotations"] = [
            dict(a, category_id=ids.index(a["category_id"]) + 1) for a in kept
        ]

    return change


def only_images(*ids):
    def change(content):
        content["images"] = [
            dict(i, id=ids.index(i["id"])) for i in content["images"] if i["id"] in ids
        ]
        kept = [a for a in content["annotations"] if a["image_id"] in ids]
        content["annotations"] = [dict(a, image_id=ids.index(a["image_id"])) for a in kept]

    return change


def test_joined_training_files_are_matched_by_name(root, tiny_config, tmp_path):
    from mmdet.registry import DATASETS

    from acshift_mm.config.loading import load_config

    names = [category["name"] for category in read_json(root / VAL)["categories"]]
    first = part(root, "train", "a.json", only_classes(3), metainfo=dict(classes=names[2:]))
    text = concat("train", first, part(root, "train", "b.json", only_classes(1, 2)))
    text += concat("val", part(root, "val", "val.json", lambda content: None))
    flags = ["--work-dir", tmp_path / "w", "--cfg-options", "train_cfg.max_epochs=1"]
    assert cli("train", extend(tiny_config, tmp_path, text), *flags) == 0
    classes = read_json(tmp_path / "w/metrics.json")["classes"]
    dataset = DATASETS.build(load_config(tmp_path / "w/config.py").train_dataloader.dataset)
    infos = map(dataset.get_data_info, range(len(dataset)))
    trained = [(i["bbox"][:2], classes[i["bbox_label"]]) for n in infos for i in n["instances"]]
    written = read_json(root / "annotations/instances_train.json")["annotations"]
    assert sorted(trained) == sorted((a["bbox"][:2], names[a["category_id"] - 1]) for a in written)


def test_joined_validation_files_score_as_the_whole(root, tiny_config, trained, tmp_path):
    halves = [part(root, "val", f"{n}.json", only_images(n, n + 1)) for n in (1, 3)]
    config, weights = (
        extend(tiny_config, tmp_path, concat("test", *halves)),
        trained / "epoch_12.pth",
    )
    assert cli("test", config, weights, "--work-dir", tmp_path / "w") == 0
    assert scores(tmp_path / "w") == scores(trained)
    apart = "test_evaluator = dict(_delete_=True, type='MultiDatasetsEvaluator', "
    apart += "dataset_prefixes=['a', 'b'], metrics=[dict(type='CocoMetric') for _ in 'ab'])"
    wholes = [part(root, "val", f"{n}.json", only_images(*range(1, n))) for n in (3, 5)]
    config = extend(tiny_config, tmp_path, concat("test", *wholes) + apart)
    assert cli("test", config, weights, "--work-dir", tmp_path / "w") == 0
    assert scores(tmp_path / "w")["b/coco/bbox_mAP_50"] == scores(trained)["coco/bbox_mAP_50"]


def test_run_lengths_train_alike_under_a_polygon_config(root, tiny_config, tmp_path, capsys):
    def encode(content):
        for annotation in content["annotations"]:
            mask = rle.merge(rle.frPyObjects(annotation["segmentation"], 128, 128))
            annotation.update(iscrowd=1, segmentation=dict(mask, counts=mask["counts"].decode()))

    part(root, "train", "annotations/instances_train.json", encode)
    flags = ["--data-root", root, "--seed", 0, "--crowds-as-objects", "--cfg-options"]
    for as_bitmaps in (True, False):
        options = [f"train_dataloader.dataset.pipeline.1.poly2mask={as_bitmaps}"]
        options += ["train_cfg.max_epochs=1", f"work_dir={tmp_path / str(as_bitmaps)}"]
        assert cli("train", tiny_config, *flags, *options) == 0
    assert "poly2mask = True" in capsys.readouterr().out
    assert_same_weights(tmp_path / "True/epoch_1.pth", tmp_path / "False/epoch_1.pth")


def test_a_cap_that_bites_is_raised_or_named(root, tiny_config, trained, tmp_path, capsys):
    def crowded(content):
        model = content["annotations"][0]
        content["annotations"] += [dict(model, id=100 + n) for n in range(120)]

    part(root, "val", VAL, crowded)
    flags = ["--data-root", root, "--work-dir", tmp_path / "w"]
    assert cli("train", tiny_config, *flags, "--cfg-options", "train_cfg.max_epochs=1") == 0
    assert "Warning: " not in capsys.readouterr().out.rpartition("AP50")[2]
    cfg = SavedModel.read(tmp_path / "w/epoch_1.pth").config(*SCORING)
    assert cfg.model.test_cfg.rcnn.max_per_img == cfg.test_evaluator.proposal_nums[-1] > 120
    flags += ["--cfg-options", "test_evaluator.proposal_nums=1,10,100"]
    assert cli("test", tiny_config, trained / "epoch_12.pth", *flags) == 0
    ending = capsys.readouterr().out.rpartition("AP50")[2]
    assert "test_evaluator.proposal_nums=" in ending and "test_cfg.rcnn.max_per_img=" in ending


def test_16_bit_files_score_as_their_8_bit_twins(root, tiny_config, trained, tmp_path):
    for depth in ("uint8", "uint16"):
        for path in root.glob("val/*.png"):
            pixels = cv2.imread(str(path))
            pixels[0, :2], pixels[0, 2:4] = 0, 255
            cv2.imwrite(str(path), pixels.astype(depth) * (4 if depth == "uint16" else 1))
        flags = ["--data-root", root, "--work-dir", tmp_path / depth]
        assert cli("test", tiny_config, trained / "epoch_12.pth", *flags) == 0
    assert (
        len({(tmp_path / d / "detections.segm.json").read_text() for d in ("uint8", "uint16")}) == 1
    )


@pytest.mark.parametrize("workers", [0, 1])
def test_a_damaged_training_image_loses_no_step(root, tiny_config, tmp_path, workers, capsys):
    """A BMP has no ending by which the check before training could tell."""
    with Image.open(root / "train/train_003.png") as image:
        image.save(path := root / "train/train_003.png", "bmp")
    whole = path.read_bytes()
    flags = ["--data-root", root, "--seed", 1, "--cfg-options", "train_cfg.max_epochs=1"]
    flags += [f"train_dataloader.num_workers={workers}", "--resume", "--work-dir"]
    path.write_bytes(whole[:9000])
    assert cli("train", tiny_config, *flags, tmp_path / "broken") == 1
    error = capsys.readouterr().err
    assert "train_003.png cannot be read" in error and "iter_" in error and "Traceback" not in error
    path.write_bytes(whole)
    for name in ("broken", "whole"):
        assert cli("train", tiny_config, *flags, tmp_path / name) == 0
    assert_same_weights(tmp_path / "broken/epoch_1.pth", tmp_path / "whole/epoch_1.pth")


def test_another_kind_of_data_set_has_its_images_checked(root, tiny_config, tmp_path, capsys):
    (root / "val/val_002.png").write_bytes((root / "val/val_002.png").read_bytes()[:200])
    metainfo = dict(classes=[category["name"] for category in read_json(root / VAL)["categories"]])
    text = "".join(
        concat(loop, part(root, loop, f"{loop}.json", lambda content: None, metainfo=metainfo))
        for loop in ("train", "val")
    )
    text += f"val_evaluator = dict(ann_file={str(root / VAL)!r})"
    config = extend(tiny_config, tmp_path, text.replace("CocoDataset", "DeepFashionDataset"))
    assert cli("train", config, "--work-dir", tmp_path / "w") == 1
    said = capsys.readouterr()
    assert "val_002.png cannot be read" in said.err and "s/step" not in said.out


def test_a_users_own_loader_stays(monkeypatch):
    from mmengine.registry import TRANSFORMS

    monkeypatch.setitem(TRANSFORMS.module_dict, "LoadImageFromFile", dict)
    image_loader.install()
    assert TRANSFORMS.get("LoadImageFromFile") is dict


def test_infer_takes_names_and_colours_from_the_config(tiny_config, trained, shapes, tmp_path):
    torch.save(opened(trained / "epoch_12.pth")["state_dict"], bare := tmp_path / "bare.pth")
    names = ["$a^$", "b", "c"]
    metainfo = dict(classes=names, palette=[(255, 0, 255)] * 3)
    text = f"test_dataloader['dataset']['metainfo'] = {metainfo}"
    heads = "; ".join(f"model['roi_head']['{h}_head']['num_classes'] = 3" for h in ("bbox", "mask"))
    config, image = extend(tiny_config, tmp_path, f"{text}\n{heads}"), shapes / "val/val_001.png"
    found = []
    for weights in (trained / "epoch_12.pth", bare):
        flags = ["--config", config, "--score-thr", 0, "--out-dir", tmp_path]
        assert cli("infer", weights, image, *flags) == 0
        found.append([o["class"] for o in read_json(tmp_path / "predictions.json")[0]["objects"]])
    own = read_json(trained / "metrics.json")["classes"]
    assert found[0] and found[1] == [names[own.index(name)] for name in found[0]]
    drawn = np.asarray(Image.open(tmp_path / "1_val_001.jpg")).astype(int)
    assert (abs(drawn - (255, 0, 255)).max(2) < 80).mean() > 0.01


def test_a_large_photo_gives_mmdets_own_objects(trained, shapes, tmp_path, monkeypatch):
    Image.open(shapes / "val/val_001.png").resize((1000, 700)).save(photo := tmp_path / "a.png")
    found = []
    for pixels in (1000 * 700, 400 * 280):
        for limit in ("_KEPT_PIXELS", "_REDUCED_PIXELS"):
            monkeypatch.setattr(pictures, limit, pixels)
        flags = ["--score-thr", 0, "--out-dir", tmp_path / "out"]
        assert cli("infer", trained / "epoch_12.pth", photo, *flags) == 0
        found.append(read_json(tmp_path / "out/predictions.json")[0]["objects"])
    assert found[0] and Image.open(tmp_path / "out/1_a.jpg").size == (400, 280)
    for whole, reduced in zip(*found, strict=True):
        assert reduced["bbox"] == pytest.approx(whole["bbox"], abs=0.02)
        masks = [rle.decode(each["segmentation"]) for each in (whole, reduced)]
        assert (masks[0] != masks[1]).sum() < 0.05 * whole["bbox"][2] * whole["bbox"][3]
