"""The report's figures against pycocotools, and its confusion matrix against a literal count."""

import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from acshift_mm.tasks.detection.mistakes import Detected, Matches, confusions

CLASSES, IDS = ["a", "b", "c"], [3, 7, 8]


def iou(a, b, crowd=False):
    width = min(a[0] + a[2], b[0] + b[2]) - max(a[0], b[0])
    shared = max(width, 0) * max(min(a[1] + a[3], b[1] + b[3]) - max(a[1], b[1]), 0)
    return shared / (a[2] * a[3] if crowd else a[2] * a[3] + b[2] * b[3] - shared)


def scene(seed, folder):
    random, objects, found = np.random.default_rng(seed), [], []
    for number in range(1, 25):
        box, image = random.uniform([0, 0, 10, 10], [60, 60, 40, 40]), number % 4
        label, crowd = int(random.integers(3)), int(number % 7 == 0)
        where = dict(id=number, image_id=image, category_id=IDS[label], iscrowd=crowd)
        objects.append(dict(where, bbox=box.tolist(), area=box[2] * box[3]))
        for _ in range(random.integers(3)):
            given = label if random.random() < 0.7 else int(random.integers(3))
            where = dict(image_id=image, category_id=IDS[given], score=random.integers(1, 20) / 20)
            found.append(dict(where, bbox=abs(box + random.normal(0, 3, 4)).tolist()))
    categories = [dict(id=key, name=name) for key, name in zip(IDS, CLASSES, strict=True)]
    content = dict(info={}, images=[dict(id=n) for n in range(5)], categories=categories)
    (folder / "truth.json").write_text(json.dumps(content | dict(annotations=objects)))
    detected = []
    for image in range(5):
        own = [
            (*d["bbox"], d["score"], IDS.index(d["category_id"]))
            for d in found
            if d["image_id"] == image
        ]
        rows = [[x, y, x + w, y + h, score, label] for x, y, w, h, score, label in own]
        detected.append(Detected(image, "", np.reshape(rows, (-1, 6))))
    return objects, found, Matches(folder / "truth.json", CLASSES, detected, 100)


def counted(objects, found, least):
    counts = Counter()
    for image in range(5):
        free = [o for o in objects if o["image_id"] == image and not o["iscrowd"]]
        crowds = [o for o in objects if o["image_id"] == image and o["iscrowd"]]
        left = [d for d in found if d["image_id"] == image and d["score"] >= least]
        left.sort(key=lambda d: (-d["score"], d["category_id"]))
        for same_class in (True, False):
            for d in list(left):
                fitting = [o for o in free if (o["category_id"] == d["category_id"]) == same_class]
                best = max(fitting, key=lambda o: iou(d["bbox"], o["bbox"]), default=None)
                own = (o for o in crowds if o["category_id"] == d["category_id"])
                if best and iou(d["bbox"], best["bbox"]) >= 0.5:
                    counts[IDS.index(best["category_id"]), IDS.index(d["category_id"])] += 1
                    free.remove(best)
                    left.remove(d)
                elif any(iou(d["bbox"], o["bbox"], crowd=True) >= 0.5 for o in own):
                    left.remove(d)
        counts.update((IDS.index(o["category_id"]), None) for o in free)
        counts.update((None, IDS.index(d["category_id"])) for d in left)
    return counts


def f1(counts):
    right = sum(n for (true, given), n in counts.items() if true == given)
    return 2 * right / sum(n * sum(side is not None for side in pair) for pair, n in counts.items())


@settings(max_examples=15)
@given(st.integers(0, 10**6))
def test_confusions_and_thresholds_are_a_literal_counts(tmp_path_factory, seed):
    objects, found, matches = scene(seed, tmp_path_factory.mktemp("scene"))
    for threshold in matches.thresholds():
        expected = counted(objects, found, threshold.score)
        images = (confusions(*matches.kept(image, threshold.score)) for image in range(5))
        assert sum(images, Counter()) == expected and threshold.f1 == pytest.approx(f1(expected))
    best = max(f1(counted(objects, found, d["score"])) for d in found)
    assert max(threshold.f1 for threshold in matches.thresholds()) == pytest.approx(best)


@settings(max_examples=5)
@given(st.integers(0, 10**6))
def test_precisions_are_pycocotools(tmp_path_factory, seed):
    _, found, matches = scene(seed, folder := tmp_path_factory.mktemp("scene"))
    truth = COCO(folder / "truth.json")
    evaluation = COCOeval(truth, truth.loadRes(found), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    actual = np.stack(list(matches.precisions().values()), -1)
    np.testing.assert_array_equal(actual, evaluation.eval["precision"][..., 0, 2])
