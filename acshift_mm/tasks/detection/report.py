"""A detector's part of the report: its classes, best threshold, confusions and worst images."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ...config.pipelines import loader_in
from ...config.plan import Plan
from ...data.image_check import spread
from ...data.images import read_image
from ...report.charts import Line, charts
from ...report.classes import Confusions, by_class, confusion_matrix
from ...report.sections import SHOWN_IMAGES, Box, Picture, Section, Table, picture
from .datasets import datasets_of, metrics_of, paths_of
from .metric import detection_cap
from .mistakes import Detected, Matches, Shape, Threshold, confusions

_SIDE, _DRAWN_BOXES = 500, 100


def _classes(
    matches: Matches, counts: Confusions, classes: list[str], mask_aps: dict[str, float]
) -> Section:
    labelled: Counter[int | None] = Counter()
    predicted: Counter[int | None] = Counter()
    for (true, given), count in counts.items():
        labelled[true] += count
        predicted[given] += count
    rows, curves = [], []
    for label, precision in sorted(matches.precisions().items(), key=lambda pair: pair[1].mean()):
        name, right = classes[label], counts[label, label]
        aps = [
            precision.mean(),
            precision[0].mean(),
            *([mask_aps.get(name, 0)] if mask_aps else []),
        ]
        figures = [*aps, right / max(predicted[label], 1), right / labelled[label]]
        rows.append([name, str(labelled[label]), *(f"{figure:.3f}" for figure in figures)])
        curves.append(Line(name, matches.evaluation.params.recThrs, precision[0]))
    head = [
        "class",
        "objects",
        "box AP",
        "box AP50",
        *["mask AP"] * bool(mask_aps),
        "precision",
        "recall",
    ]
    text = (
        "The worst class comes first. AP is pycocotools'. The curves are those of boxes at IoU "
        "0.5, and precision and recall are those at the best threshold."
    )
    return by_class(text, head, rows, curves)


def _threshold(thresholds: list[Threshold], best: Threshold) -> Section:
    scores, *values = zip(*spread(thresholds, 200), thresholds[-1], strict=True)
    names = ("precision", "recall", "F1")
    lines = [Line(name, scores, each) for name, each in zip(names, values, strict=True)]
    # Rounded down, so that typing it keeps the detection that has this very score.
    typed = f"{math.floor(best.score * 1000) / 1000:.3f}"
    return Section(
        "Best threshold",
        "This score gives the highest F1 over all boxes at IoU 0.5. Pass it to infer as "
        f"--score-thr {typed}. It was chosen on these images, so expect a little less on others.",
        [Table(["threshold", *names], [[typed, *(f"{figure:.3f}" for figure in best[1:])]])],
        charts(lines, "score threshold", "", unit_square=True),
    )


def _drawn(
    path: str, ignore_exif: bool, shapes: Sequence[list[Shape]], classes: list[str]
) -> Picture:
    image, panels = read_image(path, ignore_exif), {}
    for name, listed in zip(("labels", "predictions"), shapes, strict=True):
        # Mistakes are drawn last, over the rest.
        drawn = sorted(listed, key=lambda shape: shape.is_right is False)[-_DRAWN_BOXES:]
        panels[name] = [
            Box(
                [value / side for value, side in zip(shape.box, image.size * 2, strict=True)],
                classes[shape.label] + (f" {shape.score:.2f}" if name == "predictions" else ""),
                shape.is_right,
            )
            for shape in drawn
        ]
    missed, false = (sum(shape.is_right is False for shape in listed) for listed in shapes)
    return picture(image, _SIDE, f"{Path(path).name}: {missed} missed, {false} false", panels)


def sections(
    plan: Plan, loop: str, detected: list[Detected], mask_aps: dict[str, float]
) -> list[Section]:
    """Return the sections for a loop that has scored one checked COCO file."""
    (dataset,), classes = datasets_of(plan.cfg, loop), plan.classes
    cap = detection_cap(next((m.get("proposal_nums") for m in metrics_of(plan.cfg, loop)), None))
    matches = Matches(paths_of(dataset)[0], classes, detected, cap)
    thresholds = matches.thresholds()
    best = max(thresholds, key=lambda each: each.f1, default=Threshold(0, 0, 0, 0))
    paths = {image.image_id: image.path for image in detected}
    kept = {image.image_id: matches.kept(image.image_id, best.score) for image in detected}
    counts: Confusions = Counter()
    for shapes in kept.values():
        counts.update(confusions(*shapes))
    wrong = Counter({key: sum(s.is_right is False for s in a + b) for key, (a, b) in kept.items()})
    ignore_exif = loader_in(dataset).ignores_exif
    worst = [
        [_drawn(paths[key], ignore_exif, kept[key], classes)]
        for key, _ in (+wrong).most_common(SHOWN_IMAGES)
    ]
    return [
        _classes(matches, counts, classes, mask_aps),
        _threshold(thresholds, best)
        if thresholds
        else Section("Best threshold", "Nothing was detected."),
        confusion_matrix(
            "Boxes at the best threshold and IoU 0.5. The background's column holds missed "
            "objects, and its row false detections.",
            counts,
            classes,
            background=True,
        ),
        Section(
            "Worst images",
            "The images with the most mistakes at the best threshold. Labels are on the left, and "
            "predictions on the right. Solid blue is right, dashed orange is missed or false, and "
            "grey is not scored. A mistake may also be one of the labels."
            if worst
            else "No image has a mistake.",
            pictures=worst,
        ),
    ]
