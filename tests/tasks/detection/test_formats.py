"""COCO, VOC and YOLO labels in each tool's layout give mmdet the same objects, or a named cause."""

import copy
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mmdet.registry import DATASETS

from acshift_mm.config.job import Job
from acshift_mm.config.loading import load_config
from acshift_mm.data.split import position
from acshift_mm.errors import InputError
from acshift_mm.tasks.detection.data import check_data
from acshift_mm.tasks.detection.formats import folder
from acshift_mm.tasks.run import planned
from tests.tasks.detection import layouts
from tests.tasks.detection.layouts import CLASSES, HEIGHT, SPLIT, UNSPLIT, WIDTH, joined, put


@cache
def quick_config():
    cfg = load_config("mask_rcnn_acnet_r50_fpn_quick.py")
    cfg.train_dataloader.dataset.filter_cfg = None
    return cfg


def read(root, work=None, **flags):
    """Return what mmdet's own data sets hold, in the form of ``layouts``."""
    job = Job("", data_root=root, work_dir=work or root.parent / "work", **flags)
    with planned(job, copy.deepcopy(quick_config())) as (plan, _):
        check_data(plan)
    found = {}
    for split in ("train", "val"):
        dataset = plan.cfg[f"{split}_dataloader"].dataset
        dataset = DATASETS.build(dict(dataset, pipeline=[], serialize_data=False))
        found[split] = {
            Path(info["img_path"]).stem: [
                (plan.classes[each["bbox_label"]], (x1, y1, x2 - x1, y2 - y1))
                for each in info["instances"]
                for x1, y1, x2, y2 in [each["bbox"]]
            ]
            for info in map(dataset.get_data_info, range(len(dataset)))
        }
    return found


def scenes(seed, counts=(5, 3)):
    random, data = np.random.default_rng(seed), {}

    def box():
        x, y = int(random.integers(WIDTH - 2)), int(random.integers(HEIGHT - 2))
        return x, y, int(random.integers(2, WIDTH - x + 1)), int(random.integers(2, HEIGHT - y + 1))

    for split, count in zip(("train", "val"), counts, strict=True):
        names = [f"é photo.{random.integers(10**6)}" for _ in range(count)]
        sizes = [3, 0, *random.integers(1, 3, count - 2)]
        data[split] = {
            name: [(CLASSES[(n + size) % 3], box()) for n in range(size)]
            for name, size in zip(names, sizes, strict=True)
        }
    return data


@settings(max_examples=2)
@given(st.integers(0, 10**6))
@pytest.mark.parametrize("layout", SPLIT)
def test_each_layout_gives_the_boxes_that_were_written(layout, tmp_path_factory, seed):
    SPLIT[layout](root := tmp_path_factory.mktemp(layout) / "pets", data := scenes(seed))
    before = sorted(root.rglob("*"))
    assert read(root) == data and sorted(root.rglob("*")) == before


@settings(max_examples=2)
@given(st.integers(0, 10**6))
def test_layouts_without_a_split_are_split_alike(tmp_path_factory, seed):
    data, found = scenes(seed, (9, 3)), []
    for layout, write in UNSPLIT.items():
        write(root := tmp_path_factory.mktemp(layout) / "pets", data)
        found.append(read(root))
    assert all(each == found[0] for each in found) and joined(found[0]) == joined(data)
    assert not found[0]["train"].keys() & found[0]["val"].keys()


def test_more_images_move_none_across(tmp_path):
    layouts.yolo_flat(root := tmp_path / "pets", scenes(0, (30, 3)))
    before = read(root, split=0.4)
    layouts.yolo_flat(root, scenes(1, (30, 3)))
    after = read(root, split=0.4)
    assert all(before[split].keys() < after[split].keys() for split in before)
    assert read(root)["val"].keys() < after["val"].keys()


def test_the_hash_is_even_and_never_changes():
    places = np.array([position(f"IMG_{number}.jpg") for number in range(5000)])
    assert np.histogram(places, 5, (0, 1))[0] == pytest.approx([1000] * 5, rel=0.1)
    # The first six bytes of SHA-256("abc").
    assert position("C:\\photos\\ABC.png") == position("abc.rf.0f3a.jpg") == 0xBA7816BF8F01 / 2**48


def test_equal_names_in_two_splits_keep_their_own_labels(tmp_path):
    data = scenes(0)
    data = {split: dict(zip("abcde", part.values(), strict=False)) for split, part in data.items()}
    for layout in ("voc_roboflow", "yolo_ultralytics", "yolo_cvat_ultralytics", "voc_twin_folders"):
        SPLIT[layout](root := tmp_path / layout, data)
        assert read(root) == data


def rewrite(pattern, change):
    def edit(root):
        for path in root.rglob(pattern):
            path.write_bytes(change(path.read_text(encoding="utf-8")).encode())

    return edit


def rename(pattern, change):
    return lambda root: [p.rename(p.with_name(change(p.name))) for p in list(root.rglob(pattern))]


def windows(text):
    return "\ufeff" + text.replace("\n", " \r\n\r\n")


TYPED = {
    "windows": ("yolo_cvat", rewrite("*.[tn][xa]*", windows)),
    "tabs": ("yolo_cvat", rewrite("é*.txt", lambda text: text.replace(" ", "\t"))),
    "commas": ("yolo_cvat", rewrite("é*.txt", lambda text: text.replace(" ", ","))),
    "commas and spaces": ("yolo_cvat", rewrite("é*.txt", lambda text: text.replace(" ", ", "))),
    "decimal commas": (
        "yolo_cvat",
        rewrite("é*.txt", lambda t: t.replace(" ", ";").replace(".", ",")),
    ),
    "comments": ("yolo_cvat", rewrite("*.txt", lambda text: f"# exported\n{text}")),
    "confidences": ("yolo_cvat", rewrite("é*.txt", lambda text: text.replace("\n", " 0.9\n"))),
    "backslashes": ("yolo_cvat", rewrite("[tv]*.txt", lambda text: text.replace("/", "\\"))),
    "capital suffixes": ("yolo_roboflow", rename("é*", lambda name: name[:-3] + name[-3:].upper())),
    "a yaml from windows": ("yolo_roboflow", rewrite("*.yaml", windows)),
    "suffixes in lists": (
        "voc_cvat",
        rewrite("[TV]*.txt", lambda text: text.replace("\n", ".jpg\n")),
    ),
    "capital tags": ("voc_cvat", rewrite("*.xml", lambda text: text.replace("xmin", "XMin"))),
    "padded names": (
        "voc_cvat",
        rewrite("*.xml", lambda text: text.replace("<name>", "<name>\n ")),
    ),
    "no size": ("voc_cvat", rewrite("*.xml", lambda text: text.replace(">64</w", ">0</w"))),
    "renamed labels": ("voc_roboflow", rename("*.xml", lambda name: f"old {name}")),
    "a copy of the labels": (
        "yolo_ultralytics",
        lambda root: shutil.copytree(root / "labels", root / "backup"),
    ),
    "other spaces": ("yolo_cvat", rewrite("obj.names", lambda text: text.replace(" ", "\xa0"))),
    "an unpublished test": ("voc_cvat", lambda root: put(root / "ImageSets/Main/test.txt", "x")),
    "converted copies": (
        "voc_cvat",
        lambda root: layouts.yolo_ultralytics(root / "yolo", scenes(0)),
    ),
    "both formats": (
        "voc_cvat",
        lambda root: layouts.yolo_flat(root, scenes(0), "JPEGImages", "labels"),
    ),
}


@pytest.mark.parametrize("name", TYPED)
def test_files_as_people_save_them(name, tmp_path):
    layout, edit = TYPED[name]
    SPLIT[layout](root := tmp_path / "pets", data := scenes(0))
    edit(root)
    assert read(root) == data


def replacing(pattern, old, new):
    return rewrite(pattern, lambda text: text.replace(old, new))


def row(text):
    return rewrite("é*.txt", lambda _: text)


def in_both_formats(root):
    name, objects = next(iter(scenes(0)["val"].items()))
    (root / f"val/{name}.txt").unlink()
    put(root / f"val/{name}.xml", layouts.xml(name, objects))


@pytest.mark.parametrize(
    "layout, edit, message",
    [
        ("yolo_cvat", row("class x y w h\n"), "txt line 1 is 'class x y w h'. Expected numbers"),
        ("yolo_cvat", row("\n0 32 24 10 10"), "txt line 2 has 32 24 10 10.*fractions"),
        ("yolo_cvat", row("3 .5 .5 .2 .2"), "has the class 3, and the 3 names count from 0"),
        ("yolo_cvat", row("1e9 .5 .5 .2 .2"), "has the class 1e9, not 0 to 99,999"),
        ("yolo_cvat", row("0 .5 .5 nan .2"), "Expected numbers"),
        ("yolo_cvat", row("0 .1 .1 .5 .1 .5 .5 .1"), "an x that lacks its y"),
        ("yolo_cvat", row("0 .7 .7 .9 .9"), r"look like \[x1, y1, x2, y2\]"),
        (
            "yolo_cvat",
            replacing("valid.txt", "photo", "lost"),
            "valid.txt line 1: the image .* is not in",
        ),
        ("yolo_roboflow", replacing("data.yaml", "nc: 3", "nc: 4"), "nc: 4 and 3 names"),
        ("yolo_cvat", replacing("obj.names", "traffic light", "NO"), "Two classes .* called 'no'"),
        ("yolo_roboflow", replacing("data.yaml", "]", ""), "data.yaml is not valid YAML"),
        ("yolo_ultralytics", replacing("pets.yaml", "0:", "3:"), "not from 0 upwards"),
        ("yolo_darknet", lambda root: put(root / "val/classes.txt", "a\nb"), "list other classes"),
        ("yolo_darknet", lambda root: put(root / "val/x.txt", "0 .5 .5 .2 .2"), "no image .*x.txt"),
        ("yolo_darknet", in_both_formats, "YOLO labels for some images, and VOC labels for others"),
        ("yolo_darknet", rename("*.txt", lambda name: name + ".json"), "has no labels"),
        ("voc_cvat", replacing("*.xml", "</annotation>", ""), "xml is not valid XML"),
        ("voc_cvat", replacing("*.xml", "<ymin>", "<ymin>px"), "object 1 has 'px.*<ymin>"),
        ("voc_cvat", replacing("*.xml", "<xmin>", "<xmin>99"), "a maximum is too low"),
        ("voc_cvat", replacing("*.xml", ">64</w", ">128</w"), "listed as 128×48 but is 64×48"),
        (
            "voc_cvat",
            replacing("*.xml", "<difficult>0", "<difficult>1"),
            "all others have difficult=1",
        ),
        (
            "voc_cvat",
            lambda root: next(root.rglob("*.jpg")).unlink(),
            "1 label files have no image",
        ),
    ],
)
def test_refusals_name_the_file_and_the_cause(layout, edit, message, tmp_path):
    SPLIT[layout](root := tmp_path / "pets", scenes(0))
    edit(root)
    with pytest.raises(InputError, match=message):
        read(root)


def test_a_label_file_past_the_limit(tmp_path, monkeypatch):
    layouts.yolo_cvat(root := tmp_path / "pets", scenes(0))
    monkeypatch.setattr(folder, "MAX_LABEL_BYTES", 50)
    with pytest.raises(InputError, match="the limit is 64 MiB"):
        read(root)


def test_a_list_or_a_folder_selects_the_images_to_score(tmp_path):
    layouts.yolo_flat(root := tmp_path / "pets", data := scenes(0))
    put(root / "mine.txt", layouts.lines(data["val"]))
    assert read(root, val_ann=Path("mine.txt")) == data
    layouts.yolo_flat(root := tmp_path / "days", dict(train=data["train"]), "monday", "monday")
    layouts.yolo_flat(root, dict(val=data["val"]), "friday", "friday")
    assert read(root, val_ann=root / "friday") == data


def test_a_folder_that_is_mostly_unlabelled_is_no_background(tmp_path):
    layouts.yolo_flat(root := tmp_path / "pets", data := scenes(0))
    for number in range(9):
        layouts.image(root / f"later {number}.jpg")
    assert joined(read(root)) == joined(data)


def test_without_names_the_numbers_serve(tmp_path):
    layouts.yolo_cvat(root := tmp_path / "pets", data := scenes(0))
    (root / "obj.names").unlink()
    numbered = {k: [(str(CLASSES.index(c)), box) for c, box in v] for k, v in data["val"].items()}
    assert read(root)["val"] == numbered


def test_a_work_directory_inside_the_data_is_not_read_as_data(tmp_path):
    layouts.voc_cvat(root := tmp_path / "pets", data := scenes(0))
    assert read(root, root / "run") == read(root, root / "run") == data
