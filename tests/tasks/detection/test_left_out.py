import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from acshift_mm.study.compare.items import left_out_aps
from acshift_mm.study.compare.jackknife import GROUPS


@settings(max_examples=6)
@given(st.integers(0, 10**6), st.sampled_from([3, 7, GROUPS + 4]))
def test_they_are_pycocotools_aps_on_the_other_images(seed, count):
    random = np.random.default_rng(seed)
    ids = sorted(random.choice(1000, count, replace=False).tolist())
    objects, found = [], []
    for number, image in enumerate(ids * 2, 1):
        box, where = random.uniform(10, 120, 4), dict(image_id=image, category_id=number % 3)
        objects.append(dict(where, id=number, bbox=list(box), area=box[2] * box[3], iscrowd=0))
        found.append(dict(where, bbox=list(box + random.normal(0, 3, 4)), score=random.random()))
    truth = COCO()
    truth.dataset = dict(images=[dict(id=i) for i in ids], annotations=objects, info={})
    truth.dataset["categories"] = [dict(id=i) for i in range(4)]
    truth.createIndex()

    def evaluated(images):
        evaluation = COCOeval(truth, truth.loadRes(found), "bbox")
        evaluation.params.imgIds = images
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
        return evaluation

    actual = left_out_aps(evaluated(ids), 100)
    expected = [evaluated(sorted({*ids} - {*ids[n::GROUPS]})).stats[0] for n in range(3)]
    assert len(actual) == min(count, GROUPS) and actual[:3] == pytest.approx(expected)
