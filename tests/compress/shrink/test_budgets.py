import pytest
from hypothesis import given
from hypothesis import strategies as st

from acshift_mm.compress.shrink.budgets import Tried, best_of, search
from acshift_mm.compress.shrink.judging import Judge, losses


def searched(on_validation, on_held_out, narrowest=0):
    return search(lambda b: Tried(b, on_validation(b), on_held_out(b), b < narrowest), 0.02)


def lost_below(edge):
    return lambda budget: 0 if budget >= edge else 0.03 + edge - budget


@pytest.mark.parametrize(
    ("validation", "held_out", "tried", "best"),
    [
        (0, 0, [0.3, 0.15, 0.075], 0.075),
        (0, 0.2, [0.3, 0.15], 0.3),
        (0, 0.5, [0.3], 0.3),
        (0.2, 0, [0.3, 0.15], 0.3),
        (0.5, 0, [0.3, 0.6], 0.6),
        (2, 2, [0.3, 0.6, 1], 1),
    ],
)
def test_the_budgets_that_are_tried(validation, held_out, tried, best):
    attempts = searched(lost_below(validation), lost_below(held_out))
    assert [each.budget for each in attempts] == tried and best_of(attempts, 0.02).budget == best


def test_without_held_out_images_or_narrower_layers_it_goes_no_lower():
    assert len(searched(lost_below(0), lambda _: None)) == 1
    assert len(searched(lost_below(0), lost_below(0), narrowest=0.2)) == 2


@given(st.lists(st.floats(-0.1, 0.1), min_size=6, max_size=6))
def test_the_result_is_the_smallest_that_passes_or_else_the_closest(drawn):
    attempts = searched(lambda _: drawn.pop(), lambda _: drawn.pop())
    best, valid = best_of(attempts, 0.02), [a for a in attempts if a.loss <= 0.02]
    passing = [a.budget for a in valid if a.budget >= 0.3 or a.held_out_loss <= 0.02]
    assert best.budget == min(passing) if passing else best.loss == min(a.loss for a in attempts)


def test_held_out_images_compare_attempts_and_never_the_original():
    def scorer(table):
        return lambda detector, _: {"coco/bbox_mAP": table[detector]}

    judge = Judge("original", scorer(dict(original=0.5)), scorer(dict(a=0.6, b=0.57)), None)
    first, second = (judge(name, {"coco/bbox_mAP": 0.51}) for name in "ab")
    assert [judge.held_out_loss(each) for each in (first, second)] == [-0.01, 0.02]


def test_boxes_and_masks_are_each_held_in_float32_and_in_int8():
    def scores(box, mask):
        return {"coco/bbox_mAP": box, "coco/segm_mAP": mask, "coco/bbox_mAP_50": 1 - box}

    lost = losses(scores(0.52, 0.4), scores(0.5, 0.41), scores(0.51, 0.37))
    assert lost == {"coco/bbox_mAP": 0.02, "coco/segm_mAP": 0.03}
    assert losses({"pascal_voc/mAP": 0.5}, {"pascal_voc/mAP": 0.25}, {}) == {"pascal_voc/mAP": 0.25}
