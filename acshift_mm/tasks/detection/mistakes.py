"""Sort a detector's boxes into right and wrong ones, from pycocotools' matches at IoU 0.5."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pycocotools.mask as rle
from mmdet.structures.mask import mask2bbox
from mmengine.structures import BaseDataElement
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ...report.classes import Confusions
from .findings import Entry

IOU = 0.5


class Detected(NamedTuple):
    """An image's predictions, as rows of x1, y1, x2, y2, score and label."""

    image_id: int
    path: str
    rows: np.ndarray

    @classmethod
    def of(cls, sample: BaseDataElement) -> "Detected | None":
        found = sample.get("pred_instances")
        if found is None or not all(key in found for key in ("bboxes", "scores", "labels")):
            return None
        boxes = found.bboxes
        if "masks" in found and len(boxes) and not boxes.any():  # SOLO predicts no boxes.
            boxes = mask2bbox(found.masks)
        columns = [each.cpu().float().numpy() for each in (boxes, found.scores, found.labels)]
        return cls(sample.get("img_id"), sample.get("img_path"), np.column_stack(columns))


class Shape(NamedTuple):
    """An object or a detection. ``is_right`` is None for one that AP does not count."""

    label: int
    box: list[float]
    is_right: bool | None
    score: float = 1.0


class Threshold(NamedTuple):
    """The scores of all classes together, if the detections from ``score`` up are kept."""

    score: float
    precision: float
    recall: float
    f1: float


class Matches:
    """pycocotools' evaluation of boxes, for objects of all sizes together.

    Args:
        annotations: The COCO file that the images' ids refer to.
        classes: The names of the labels.
        detected: Each image's predictions.
        cap: How many detections of one class in one image count.
    """

    def __init__(
        self, annotations: Path, classes: Sequence[str], detected: Sequence[Detected], cap: int
    ) -> None:
        with redirect_stdout(None):
            self.truth, found = COCO(annotations), COCO()
            ids = {category["name"]: key for key, category in self.truth.cats.items()}
            self.labels = {ids[name]: label for label, name in enumerate(classes)}
            listed = _as_coco(detected, list(self.labels))
            found.dataset = dict(self.truth.dataset, annotations=listed)
            found.createIndex()
            self.evaluation = evaluation = COCOeval(self.truth, found, "bbox")
            params = evaluation.params
            params.imgIds, params.catIds = [each.image_id for each in detected], list(self.labels)
            params.areaRng, params.areaRngLbl, params.maxDets = params.areaRng[:1], ["all"], [cap]
            evaluation.evaluate()
            evaluation.accumulate()
        # By image: its detections, and its objects with the score of the detection that found each.
        self.detections: dict[int, list[Shape]] = defaultdict(list)
        self.objects: dict[int, list[Shape]] = defaultdict(list)
        for part in filter(None, evaluation.evalImgs):
            self._add(part, found)

    def _add(self, part: Entry, found: COCO) -> None:
        image, label = part["image_id"], self.labels[part["category_id"]]
        for key, match, ignored in zip(
            part["dtIds"], part["dtMatches"][0], part["dtIgnore"][0], strict=True
        ):
            box, score = found.anns[key]["bbox"], found.anns[key]["score"]
            self.detections[image].append(
                Shape(label, box, None if ignored else bool(match), score)
            )
        for key, match, ignored in zip(
            part["gtIds"], part["gtMatches"][0], part["gtIgnore"], strict=True
        ):
            box, score = (
                self.truth.anns[key]["bbox"],
                found.anns[match]["score"] if match else -np.inf,
            )
            self.objects[image].append(Shape(label, box, None if ignored else bool(match), score))

    def precisions(self) -> dict[int, np.ndarray]:
        """Return, for each label with objects, its precision by IoU threshold and by recall."""
        table, ids = self.evaluation.eval["precision"][..., 0, 0], self.evaluation.params.catIds
        return {self.labels[key]: table[..., n] for n, key in enumerate(ids) if table[0, 0, n] >= 0}

    def thresholds(self) -> list[Threshold]:
        """Return one for each score that a detection has, from the highest down."""
        counted = [
            s for shapes in self.detections.values() for s in shapes if s.is_right is not None
        ]
        objects = sum(s.is_right is not None for shapes in self.objects.values() for s in shapes)
        counted.sort(key=lambda shape: -shape.score)
        hits = np.cumsum([bool(shape.is_right) for shape in counted]).tolist()
        # Of equal scores the last stays, as a threshold keeps them all.
        by_score = {
            s.score: (right, kept)
            for kept, (s, right) in enumerate(zip(counted, hits, strict=True), 1)
        }
        return [
            Threshold(score, right / kept, right / max(objects, 1), 2 * right / (kept + objects))
            for score, (right, kept) in by_score.items()
        ]

    def kept(self, image: int, least: float) -> tuple[list[Shape], list[Shape]]:
        """Return an image's objects and its detections from a score up, the best first."""
        objects = [
            s._replace(is_right=s.is_right and s.score >= least) for s in self.objects[image]
        ]
        detections = (shape for shape in self.detections[image] if shape.score >= least)
        return objects, sorted(detections, key=lambda shape: -shape.score)


def _as_coco(detected: Sequence[Detected], category_ids: list[int]) -> list[Entry]:
    listed: list[Entry] = []
    for image in detected:
        for x1, y1, x2, y2, score, label in image.rows.tolist():
            ids = dict(
                id=len(listed) + 1, image_id=image.image_id, category_id=category_ids[int(label)]
            )
            box = [x1, y1, x2 - x1, y2 - y1]
            listed.append({**ids, "bbox": box, "area": box[2] * box[3], "score": score})
    return listed


def confusions(objects: list[Shape], detections: list[Shape]) -> Confusions:
    """Count an image's outcomes. Each false detection may take a missed object of another class."""
    counts: Confusions = Counter((s.label, s.label) for s in detections if s.is_right)
    missed = [shape for shape in objects if shape.is_right is False]
    for detection in (shape for shape in detections if shape.is_right is False):
        true = None
        if missed:
            (overlaps,) = rle.iou([detection.box], [s.box for s in missed], [0] * len(missed))
            if overlaps.max() >= IOU:
                true = missed.pop(overlaps.argmax()).label
        counts[true, detection.label] += 1
    counts.update((shape.label, None) for shape in missed)
    return counts
