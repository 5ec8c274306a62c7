"""A classifier's part of the report: its classes, its confusions and its surest mistakes."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from mmengine.dataset import BaseDataset
from mmengine.structures import BaseDataElement
from PIL import Image

from ...data.class_names import numbered
from ...data.images import read_reduced
from ...report.charts import Line
from ...report.classes import Confusions, by_class, confusion_matrix
from ...report.sections import SHOWN_IMAGES, Picture, Section, picture
from .dataset import LabelledImages

# Of each image, so many of the highest scores are kept. Lower ones count as 0.
_SCORES, _SIDE = 20, 160
_RECALLS = np.linspace(0, 1, 101)


class Classified(NamedTuple):
    """An image's true label, and its likeliest labels with their scores, the best first."""

    image: str | int
    true: int
    labels: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(cls, sample: BaseDataElement) -> "Classified | None":
        if len(sample.get("gt_label", ())) != 1 or "pred_score" not in sample:
            return None
        scores, labels = sample.pred_score.float().cpu().sort(descending=True, stable=True)
        best = (each[:_SCORES].numpy().copy() for each in (labels, scores))
        return cls(sample.get("img_path") or sample.get("sample_idx"), int(sample.gt_label), *best)


def _precisions(is_true: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """Return the best precision at or beyond each of 101 recalls, as COCO's AP takes it."""
    order = np.argsort(-scores, kind="stable")
    # A threshold cannot part equal scores.
    ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    hits = np.cumsum(is_true[order])[ends]
    best = np.maximum.accumulate((hits / (ends + 1))[::-1])[::-1]
    return np.append(best, 0)[np.searchsorted(hits / count, _RECALLS - 1e-9)]


def _classes(found: Sequence[Classified], counts: Confusions, classes: list[str]) -> Section:
    true, labels, scores = (np.array([each[n] for each in found]) for n in (1, 2, 3))
    labelled, predicted = Counter(true.tolist()), Counter(labels[:, 0].tolist())
    rows, curves = [], []
    for label in sorted(labelled, key=lambda n: (counts[n, n] / labelled[n], n)):
        images, places = np.nonzero(labels == label)
        precisions = _precisions(true[images] == label, scores[images, places], labelled[label])
        right = counts[label, label]
        figures = (precisions.mean(), right / max(predicted[label], 1), right / labelled[label])
        rows.append([classes[label], str(labelled[label]), *(f"{f:.3f}" for f in figures)])
        curves.append(Line(classes[label], _RECALLS, precisions))
    text = (
        "The class with the lowest recall comes first. AP and the curves rank images by its score."
    )
    return by_class(text, ["class", "images", "AP", "precision", "recall"], rows, curves)


def _shown(each: Classified, dataset: BaseDataset, classes: list[str]) -> Picture:
    if isinstance(each.image, str):
        image, name = read_reduced(each.image, _SIDE), Path(each.image).name
    else:
        pixels = dataset.get_data_info(each.image)["img"]
        is_bgr = isinstance(dataset, LabelledImages)  # mmpretrain's CIFAR is RGB.
        image, name = (
            Image.fromarray(pixels[..., ::-1] if is_bgr else pixels),
            f"image {each.image}",
        )
    given = f"{classes[each.labels[0]]} ({each.scores[0]:.2f})"
    return picture(image, _SIDE, f"{name}: {classes[each.true]}, taken for {given}")


def sections(found: list[Classified], dataset: BaseDataset, named: list[str]) -> list[Section]:
    count = max(max(each.true, each.labels.max()) for each in found) + 1
    classes = named + numbered(count)[len(named) :]  # A head may have spare rows.
    counts: Confusions = Counter((each.true, int(each.labels[0])) for each in found)
    wrong = sorted((e for e in found if e.true != e.labels[0]), key=lambda e: -e.scores[0])
    worst = [_shown(each, dataset, classes) for each in wrong[: 2 * SHOWN_IMAGES]]
    text = "The mistakes with the highest scores. Some may be mistakes of the labels."
    return [
        _classes(found, counts, classes),
        confusion_matrix("Images by their label and their top class.", counts, classes, False),
        Section("Worst images", text if worst else "No image has a mistake.", pictures=[worst]),
    ]
