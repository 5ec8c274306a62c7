"""Users' files score as the clean one does, or are refused with the entry and the cause."""

import json
import shutil

import pytest
from PIL import Image

from acshift_mm.config.job import Job
from acshift_mm.errors import InputError
from acshift_mm.tasks.detection.coco_file import CocoFile
from acshift_mm.tasks.detection.datasets import files_for
from acshift_mm.tasks.detection.folders import find_annotations, find_images
from acshift_mm.tasks.detection.formats import coco
from acshift_mm.tasks.detection.formats.coco import read_coco
from tests.helpers import cli, pycocotools_ap, read_json, scores

VAL = "annotations/instances_val.json"


@pytest.fixture
def root(shapes, tmp_path):
    return shutil.copytree(shapes, tmp_path / "data")


@pytest.fixture
def score(root, trained, tiny_config, tmp_path):
    def score(*flags):
        places = ["--data-root", root, "--work-dir", tmp_path / "work"]
        return cli("test", tiny_config, trained / "epoch_12.pth", *places, *flags)

    return score


def edit(root, change, encoding="utf-8"):
    content = read_json(root / VAL)
    change(content)
    (root / VAL).write_text(json.dumps(content, ensure_ascii=False), encoding=encoding)


def each(section, **fields):
    """Set fields in every entry: to a value, by a function of the entry, or away with None."""

    def change(content):
        for entry in content[section]:
            for name, value in fields.items():
                entry[name] = value(entry) if callable(value) else value
                if value is None:
                    del entry[name]

    return change


def first(section, **fields):
    return lambda content: content[section][0].update(fields)


def other_ids_and_order(content):
    each("categories", id=lambda c: 9 - c["id"], name=lambda c: f"{c['name'].title()} ")(content)
    each("annotations", category_id=lambda a: 9 - a["category_id"])(content)
    content["categories"].insert(0, content["categories"].pop())


def roboflow(content):
    each("categories", supercategory="shapes")(content)
    content["categories"].insert(0, dict(id=0, name="shapes", supercategory="none"))
    each("images", id=lambda image: image["id"] - 1)(content)
    each("annotations", id=lambda a: a["id"] - 1, image_id=lambda a: a["image_id"] - 1)(content)


def degenerate(content):
    model = content["annotations"][0]
    content["annotations"].append(dict(model, id=90, bbox=[5, 5, 0, 9]))
    content["annotations"].append(dict(model, id=91, segmentation=[[1, 1, 4, 4]]))
    model["segmentation"].insert(0, [1, 1, 4, 4])


SAME = {
    "other ids and order": other_ids_and_order,
    "roboflow": roboflow,
    "degenerate": degenerate,
    "repeated ids": each("annotations", id=7),
    "text ids": each(
        "annotations", id=lambda a: f"a{a['id']}", image_id=lambda a: str(a["image_id"])
    ),
    "no iscrowd or area": each("annotations", iscrowd=None, area=None),
    "area 0": each("annotations", area=0),
    "windows paths": each("images", file_name=lambda i: f"C:\\Data\\VAL\\{i['file_name']}"),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_ap_as_a_clean_file(name, root, score, trained, tmp_path):
    edit(root, SAME[name], "utf-8-sig" if name == "windows paths" else "utf-8")
    before = (root / VAL).read_bytes()
    assert score() == 0
    for key in ("bbox_mAP", "bbox_mAP_50", "segm_mAP", "segm_mAP_50"):
        assert scores(tmp_path / "work")[f"coco/{key}"] == scores(trained)[f"coco/{key}"]
    assert (root / VAL).read_bytes() == before


def test_detections_carry_the_users_ids(root, score, trained, tmp_path):
    edit(root, other_ids_and_order)
    assert score() == 0
    by_hand = pycocotools_ap(root / VAL, tmp_path / "work/detections.bbox.json", "bbox")
    assert by_hand[1] == pytest.approx(scores(trained)["coco/bbox_mAP_50"], abs=5e-4)


def test_grey_and_empty_images_are_scored(root, score, tmp_path):
    Image.open(root / "val/val_001.png").convert("L").save(root / "val/val_001.png")
    edit(root, lambda c: c.update(annotations=[a for a in c["annotations"] if a["image_id"] != 2]))
    assert score() == 0
    detections = tmp_path / "work/detections.bbox.json"
    assert {d["image_id"] for d in read_json(detections)} == {1, 2, 3, 4}
    expected = pycocotools_ap(root / VAL, detections, "bbox")[1]
    assert scores(tmp_path / "work")["coco/bbox_mAP_50"] == pytest.approx(expected, abs=5e-4)


def test_no_detections_score_0(score, tmp_path):
    assert score("--cfg-options", "model.test_cfg.rcnn.score_thr=1.0") == 0
    assert set(scores(tmp_path / "work").values()) == {0}


def test_a_class_that_the_model_lacks(root, score, capsys):
    edit(root, first("categories", name="cirlce"))
    assert score() == 1
    assert "classes that the model lacks (cirlce)" in capsys.readouterr().err


@pytest.mark.parametrize(
    "change, message",
    [
        (each("annotations", segmentation=None), "annotation 1 of image 1 has a box but no mask"),
        (first("annotations", image_id=99), "of image 99 names an image"),
        (first("annotations", category_id=9), "unlisted category_id 9"),
        (first("annotations", bbox=[9, 9, -4, 4]), r"not \[x, y, width, height\]"),
        (each("annotations", bbox=[0.1, 0.1, 0.5, 0.5]), "in pixels"),
        (each("annotations", bbox=[70, 70, 120, 120]), r"look like \[x1, y1, x2, y2\]"),
        (each("annotations", iscrowd=1), "iscrowd=1"),
        (first("images", file_name="gone.png"), "1 of 4 images are not in .*gone.png"),
        (first("images", width=64), "val_001.png is listed as 64×128"),
        (first("images", id=2), "share the id 2"),
        (lambda content: content.pop("categories"), "no list of categories"),
    ],
)
def test_refusals_name_the_file_the_entry_and_the_cause(root, change, message):
    edit(root, change)
    with pytest.raises(InputError, match=f"instances_val.json.*{message}"):
        CocoFile(read_coco(root / VAL, root / "val"), masks=True)


def test_exif_turns(root):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (200, 128)).save(root / "val/turned.jpg", exif=exif)
    edit(root, first("images", file_name="turned.jpg", width=200))
    with pytest.raises(InputError, match="turned.jpg.*add --ignore-exif"):
        CocoFile(read_coco(root / VAL, root / "val"), masks=True)
    assert not CocoFile(
        read_coco(root / VAL, root / "val"), masks=True, ignore_exif=True
    ).found.lines()
    edit(root, first("images", width=128, height=200))
    assert "EXIF" in CocoFile(read_coco(root / VAL, root / "val"), masks=True).found.lines()[0]


def test_a_file_past_the_limit(root, monkeypatch):
    monkeypatch.setattr(coco, "MAX_BYTES", 100)
    with pytest.raises(InputError, match="the limit is 2 GiB"):
        CocoFile(read_coco(root / VAL, root / "val"), masks=True)


@pytest.mark.parametrize(
    "annotations, images",
    [
        ("annotations/instances_val2017.json", "val2017"),
        ("valid/_annotations.coco.json", "valid"),
        ("annotations/instances_Validation.json", "images/Validation"),
        ("val/result.json", "val/images"),
        ("val/annotations.json", "val/JPEGImages"),
        ("val.json", "images"),
    ],
)
def test_export_layouts(tmp_path, annotations, images):
    for path in (tmp_path / annotations, tmp_path / images / "a.JPG", tmp_path / "notes.json"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert find_annotations(tmp_path, "val") == tmp_path / annotations
    assert find_images(tmp_path / annotations, tmp_path) == tmp_path / images
    with pytest.raises(InputError, match="--train-ann"):
        files_for(Job("", data_root=tmp_path), "train", tmp_path)
