"""What mmdet trains on and what pycocotools scores are the objects that the file means."""

import copy
import io
import json
from contextlib import redirect_stdout
from functools import reduce
from operator import getitem

import numpy as np
import pycocotools.mask as rle
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from mmdet.datasets import CocoDataset
from mmengine.registry import init_default_scope
from PIL import Image

from acshift_mm.errors import InputError
from acshift_mm.tasks.detection.coco_file import CocoFile
from acshift_mm.tasks.detection.formats.coco import read_coco
from acshift_mm.tasks.detection.metric import CheckedCocoMetric
from acshift_mm.tasks.detection.run_lengths import measure_texts

CLASSES, HEIGHT, WIDTH = ("cat", "dog"), 96, 128
# The image, the label and the box of each object.
OBJECTS = [(0, 0, [20, 30, 70, 20]), (0, 1, [90, 60, 30, 30]), (1, 1, [8, 4, 40, 80])]
OBJECTS += [(1, 0, [60, 10, 12, 10]), (2, 0, [0, 0, 128, 96])]


def corners(x, y, w, h):
    return [x, y, x + w, y, x + w, y + h, x, y + h]


def bitmap(x, y, w, h):
    mask = np.zeros((HEIGHT, WIDTH), np.uint8, order="F")
    mask[y : y + h, x : x + w] = 1
    return mask


def as_text(box):
    return dict(size=[HEIGHT, WIDTH], counts=rle.encode(bitmap(*box))["counts"].decode())


def runs(mask):
    flat = mask.ravel("F")
    return np.diff([0, *np.flatnonzero(np.diff(flat, prepend=0)), flat.size]).tolist()


def as_list(box):
    return dict(size=[HEIGHT, WIDTH], counts=runs(bitmap(*box)))


def clean(objects=OBJECTS):
    forms = (lambda box: [corners(*box)], as_text, as_list)
    return dict(
        images=[dict(id=n + 1, file_name=f"{n}.png", width=WIDTH, height=HEIGHT) for n in range(3)],
        categories=[dict(id=n, name=name) for n, name in enumerate(CLASSES, 1)],
        annotations=[
            dict(id=n + 1, image_id=image + 1, category_id=label + 1, bbox=list(box), iscrowd=0)
            | dict(area=box[2] * box[3], segmentation=forms[n % 3](box))
            for n, (image, label, box) in enumerate(objects)
        ],
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("coco")
    for number in range(3):
        Image.new("RGB", (WIDTH, HEIGHT)).save(folder / f"{number}.png")
    return folder


def checked(folder, content, scored=True, masks=True, **reading):
    (folder / "file.json").write_text(json.dumps(content))
    file = CocoFile(read_coco(folder / "file.json", folder), masks=masks, scored=scored, **reading)
    return str(file.for_model(CLASSES, folder / "annotations")), "\n".join(file.found.lines())


def items(folder, path, masks=True):
    init_default_scope("mmdet")
    steps = [dict(type="LoadImageFromFile"), dict(type="LoadAnnotations", with_mask=masks)]
    steps += [dict(type="Resize", scale_factor=1.0), dict(type="PackDetInputs")]
    settings = dict(data_prefix=dict(img=str(folder)), metainfo=dict(classes=CLASSES))
    return [item["data_samples"] for item in CocoDataset(ann_file=path, pipeline=steps, **settings)]


def trained_on(folder, path, masks=True):
    found = []
    for sample in items(folder, path, masks):
        truth, image = sample.gt_instances, int(sample.img_path[-5])
        for n, (x1, y1, x2, y2) in enumerate(truth.bboxes.tensor.tolist()):
            box = [round(side) for side in (x1, y1, x2 - x1, y2 - y1)]
            whole = not masks or (truth.masks.masks[n] == bitmap(*box)).all()
            found.append((image, int(truth.labels[n]), box if whole else "another mask"))
    return sorted(found, key=str)


def score(folder, path, objects=OBJECTS, masks=True, **arguments):
    """Of detections that are exactly ``objects``."""
    metric = CheckedCocoMetric(path, metric=["bbox", "segm"] if masks else "bbox", **arguments)
    metric.dataset_meta = dict(classes=CLASSES)
    samples = items(folder, path, masks=False)
    for sample in samples:
        own = [each for each in objects if each[0] == int(sample.img_path[-5])]
        found = dict(
            bboxes=torch.tensor([[x, y, x + w, y + h] for *_, (x, y, w, h) in own]).view(-1, 4),
            labels=torch.tensor([label for _, label, _ in own]),
            scores=torch.linspace(0.9, 0.5, len(own)),
            masks=[rle.encode(bitmap(*box)) for *_, box in own],
        )
        metric.process({}, [sample.metainfo | dict(pred_instances=found)])
    return metric.compute_metrics(metric.results)


def assert_means(folder, content, objects=OBJECTS, masks=True, **reading):
    path, notes = checked(folder, content, False, masks, **reading)
    assert trained_on(folder, path, masks) == sorted(objects, key=str)
    path, _ = checked(folder, content, True, masks, **reading)
    assert set(score(folder, path, objects, masks).values()) == {1}
    return notes


def changed(index, **fields):
    content = clean()
    content["annotations"][index].update(fields)
    return content


def with_extra(**fields):
    content = clean()
    extra = dict(content["annotations"][0], id=9, bbox=[4, 70, 20, 20], area=400)
    content["annotations"].append(extra | dict(segmentation=[corners(4, 70, 20, 20)]) | fields)
    return content


INF, POLYGON = float("inf"), corners(*OBJECTS[0][2])
FRACTIONS = [value / side for value, side in zip(POLYGON, [WIDTH, HEIGHT] * 4, strict=True)]
TEXT = as_text(OBJECTS[1][2])
SAME = {
    "fractions": (changed(0, segmentation=[FRACTIONS], area=0.11), "in fractions"),
    "per cent": (changed(0, segmentation=[[100 * v for v in FRACTIONS]]), "in per cent"),
    "points": (changed(0, segmentation=np.reshape(POLYGON, (4, 2)).tolist()), "points joined"),
    "bytes": (changed(1, segmentation=dict(TEXT, counts=repr(TEXT["counts"].encode()))), "b'…'"),
    "listed mask": (changed(1, segmentation=[TEXT]), "out of its list"),
    "rotated": (changed(0, bbox=[45, 5, 20, 70], attributes=dict(rotation=270)), "rotated box"),
    "turned mask": (changed(0, attributes=dict(rotation=30)), "rotation not applied"),
    "infinite box": (with_extra(bbox=[INF, INF, -INF, -INF], segmentation=[]), "is empty"),
    "null box": (with_extra(bbox=[None] * 4, segmentation=[]), "is empty"),
    "infinite box of a mask": (changed(1, bbox=[INF, INF, -INF, -INF]), "taken from the mask"),
    "empty mask": (with_extra(segmentation=as_text([0, 0, 0, 0])), "is empty"),
    "ignored": (with_extra(ignore=True), "ignore=1"),
    "not ignored": (changed(0, ignore="0"), "ignore set to 0"),
    "crowd without a mask": (with_extra(iscrowd=1, segmentation=[]), "given its box"),
    "past the edge": (changed(4, bbox=[-20, -10, 168, 116]), "cut off"),
    "huge area": (changed(0, area=1e11), "area computed"),
    "huge id": (changed(0, id=10**400), "renumbered"),
}


def test_a_clean_file_is_used_as_it_is(folder):
    assert assert_means(folder, clean()) == ""
    assert checked(folder, clean())[0] == str(folder / "file.json")


SLIVER = [4, 70, 34, 90, 34, 90.05]
# What COCO's official files hold among their ordinary objects.
THIN = with_extra(bbox=[4, 70, 0.5, 20], area=10, segmentation=[corners(4, 70, 0.5, 20)])
OFFICIAL = [THIN, with_extra(bbox=[4, 70, 30, 20.05], area=0.75, segmentation=[SLIVER])]
FLAT = with_extra(bbox=[4, 70, 1.03, 0], area=0.0, segmentation=[corners(4, 70, 1.03, 0)])


@pytest.mark.parametrize("masks", [True, False])
def test_cocos_own_oddities_need_no_copy(folder, masks):
    for content in (*OFFICIAL, FLAT):
        assert checked(folder, content, False, masks)[0] == str(folder / "file.json")
    for content in OFFICIAL:
        assert checked(folder, content, True, masks)[0] == str(folder / "file.json")


def test_a_box_under_a_pixel_is_scored_as_pycocotools_does(folder):
    path, notes = checked(folder, THIN)
    assert "scored but not trained on" in notes
    assert trained_on(folder, path) == sorted(OBJECTS, key=str)
    # Of the 101 recalls, the cats reach 76, as one in four is not found. The dogs reach all.
    assert score(folder, path)["bbox_mAP"] == pytest.approx((76 / 101 + 1) / 2, abs=5e-4)


@pytest.mark.parametrize("name", SAME)
def test_training_and_scoring_get_the_clean_objects(folder, name):
    assert SAME[name][1] in assert_means(folder, SAME[name][0])


def test_the_box_around_a_rotated_one_is_turned_once(folder):
    # A 3-4-5 triangle: 50×25 turned by 36.87° spans 55×50.
    turned = dict(bbox=[22.5, 27.5, 50, 25], attributes=dict(rotation=np.degrees(np.arctan(0.75))))
    content, objects = changed(0, segmentation=[], **turned), [(0, 0, [20, 15, 55, 50])]
    assert_means(folder, content, objects + OBJECTS[1:], masks=False)
    with open(checked(folder, content, masks=False)[0]) as repaired:
        assert_means(folder, json.load(repaired), objects + OBJECTS[1:], masks=False)


def test_crowds_as_objects(folder):
    content = clean()
    for annotation in content["annotations"]:
        annotation["iscrowd"] = 1
    with pytest.raises(InputError, match="add --crowds-as-objects"):
        checked(folder, content)
    assert_means(folder, content, crowds_as_objects=True)


@pytest.mark.parametrize(
    "mask, message",
    [
        (dict(TEXT, counts=[1950, 20, 76, 20]), "sum to 2066, and its image has 12288"),
        (dict(TEXT, counts=TEXT["counts"][:21]), "run-length counts"),
        (dict(TEXT, counts=TEXT["counts"] + "5"), "sum to"),
        (dict(TEXT, counts=[12290, -2]), "are negative"),
        (dict(TEXT, counts=None), "counts None"),
        (dict(TEXT, counts="12 40 12236"), "neither whole numbers nor"),
        (dict(TEXT, size=[WIDTH, HEIGHT]), r"height and width are \[96, 128\]"),
        ([[90, 60, 120, 60, 120, 90, 90]], "an x that lacks its y"),
        ([[90, 60, 1e9, 60, 120, 90]], "1e.09 in its polygon, and the limit is 100,000"),
    ],
)
def test_masks_that_are_refused(folder, mask, message):
    with pytest.raises(InputError, match=f"annotation 2 of image 1 has .*{message}"):
        checked(folder, changed(1, segmentation=mask))


def test_boxes_from_their_centres_are_refused(folder):
    content = clean()
    for annotation, (*_, (x, y, w, h)) in zip(content["annotations"], OBJECTS, strict=True):
        annotation["bbox"] = [x + w / 2, y + h / 2, w, h]
    with pytest.raises(InputError, match="most others: the mask and the box are in different"):
        checked(folder, content)


@given(st.lists(st.lists(st.integers(1, 70_000), min_size=1, max_size=9), min_size=1, max_size=5))
def test_compressed_counts_against_pycocotools(masks):
    def text(counts):
        size = [sum(counts), 1]
        return rle.frPyObjects(dict(size=size, counts=counts), *size)["counts"].decode()

    expected = {text(counts): (min(counts), sum(counts)) for counts in masks}
    assert measure_texts([*expected, "", "é", "P"]) == expected


@pytest.mark.parametrize("cap, expected", [(None, 0.5), ((100, 300, 1000), 1), (150, 0.752)])
def test_ap_counts_as_many_detections_as_asked(folder, cap, expected):
    grid = [(0, 0, [6 * (n % 20), 8 * (n // 20), 5, 6]) for n in range(200)]
    scores = score(folder, checked(folder, clean(grid))[0], grid, proposal_nums=cap)
    assert list(scores.values()) == pytest.approx([expected] * 8, abs=0.006)


def test_recalls_are_what_their_names_say(folder):
    path = checked(folder, clean(grid := [(0, 0, [6 * n, 0, 5, 6]) for n in range(20)]))[0]
    scores = score(folder, path, grid, masks=False, metric_items=["mAP", "AR@100"])
    assert scores == {"bbox_mAP": 1, "bbox_AR@100": 1}


def places(node, path=()):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in list(keys)[:9]:
        yield (*path, key)
        yield from places(node[key], (*path, key))


JUNK = [None, True, False, "", "x", "1", -1, 0, 0.5, 1e9, -1e9, 2**63, 10**400, INF, float("nan")]
JUNK += [[], [[]], [None], {}, dict(counts=None), "\ud800", "b'"]
EXTRA = ["ignore", "iscrowd", "attributes", "source_id", "keypoints", "caption", "score", "info"]
FORMS = {
    "text": json.dumps,
    "float": lambda value: float(value) if type(value) is int and abs(value) < 1e99 else value,
    "in a list": lambda value: [value],
    "out of a list": lambda value: value[0] if value and type(value) is list else value,
    "twice": lambda value: value + copy.deepcopy(value) if type(value) is list else value,
}
MUTATIONS = st.tuples(
    st.sampled_from(list(places(clean()))),
    st.sampled_from(["junk", "junk", "missing", "extra", "mask form", *FORMS]),
    st.sampled_from(JUNK),
    st.sampled_from(EXTRA),
)


def mutate(content, path, kind, junk, field):
    try:
        holder = reduce(getitem, path[:-1], content)
        value, junk = holder[path[-1]], copy.deepcopy(junk)
    except (LookupError, TypeError):  # An earlier mutation took this place away.
        return
    # Fewer objects, or other points of an outline, would make another valid file.
    outline = "segmentation" in path and isinstance(holder, list)
    if not isinstance(holder, list | dict) or (outline and kind in ("missing", "twice")):
        return
    if kind == "missing" and len(path) != 2:
        del holder[path[-1]]
    elif kind == "extra" and isinstance(holder, dict):
        holder[field] = dict(rotation=junk) if field == "attributes" else junk
    elif kind == "mask form" and path[0] == "annotations" and len(path) == 3:
        holder["segmentation"] = (as_text, as_list)[len(field) % 2](OBJECTS[path[1] % 5][2])
    elif kind in FORMS:
        holder[path[-1]] = FORMS[kind](value)
    elif kind == "junk" and not (
        # Another valid coordinate or id is another valid file.
        junk in (-1, 0, 0.5, "1") and (len(path) > 3 or str(path[-1]).endswith("_id"))
    ):
        holder[path[-1]] = junk


@settings(max_examples=200, phases=[Phase.generate])
@given(st.lists(MUTATIONS, min_size=1, max_size=2), st.booleans())
def test_a_mutated_file_scores_the_same_or_is_named(folder, mutations, masks):
    content = clean()
    for mutation in mutations:
        mutate(content, *mutation)
    with redirect_stdout(io.StringIO()):
        try:
            path, notes = checked(folder, content, scored=False, masks=masks)
        except InputError as error:
            assert "file.json" in str(error) or ".png" in str(error)
            return
        if {"cat", "dog"} - {c["name"] for c in content["categories"] if type(c["name"]) is str}:
            return  # A run refuses a class that the model lacks.
        trained = trained_on(folder, path, masks)
        scores = score(folder, checked(folder, content, masks=masks)[0], masks=masks)
    if trained != sorted(OBJECTS, key=str) or set(scores.values()) != {1}:
        causes = ("left out", "nor scored", "rotated", "duplicate", "different places")
        assert any(cause in notes for cause in causes), (notes, trained, scores)
