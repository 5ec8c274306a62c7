"""mmdet's COCO metric, made to agree with pycocotools on the user's own file."""

import json
import math
from pathlib import Path
from typing import Any

from mmdet.evaluation import CocoMetric
from mmdet.registry import METRICS
from mmengine.evaluator import Evaluator

from ...files import write_json
from ...messages import table

DETECTIONS = "detections"
_COLUMNS = {"": "AP", "_50": "AP50", "_75": "AP75", "_s": "small", "_m": "medium", "_l": "large"}
_KINDS = {"bbox": "box", "segm": "mask"}


@METRICS.register_module()
class CheckedCocoMetric(CocoMetric):
    """Scores the images that were run, gives 0 for no detections, and omits undefined figures."""

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        self.img_ids = [prediction["img_id"] for _, prediction in results]
        self._coco_api.dataset.setdefault("info", {})  # Some pycocotools releases require it.
        kinds = [kind for kind in self.metrics if kind in _KINDS]
        if kinds == self.metrics:
            self.proposal_nums = [1, 10, 100]  # COCO's own limits. mmdet's go up to 1,000.
        dumped = kinds if self.outfile_prefix else []
        if any(len(prediction["scores"]) for _, prediction in results):
            scores = super().compute_metrics(results)
            for kind in dumped:
                self._restore_ids(kind)
        else:
            scores = {f"{kind}_mAP{column}": 0.0 for kind in kinds for column in ("", "_50", "_75")}
            for kind in dumped:
                write_json(Path(f"{self.outfile_prefix}.{kind}.json"), [])
        # pycocotools gives -1, and mmdet NaN, where there is no object to find.
        return {k: float(v) for k, v in scores.items() if v >= 0 and not math.isnan(v)}

    def _restore_ids(self, kind: str) -> None:
        """Rewrite the dumped detections with the ids of the user's file."""
        path = Path(f"{self.outfile_prefix}.{kind}.json")
        detections = json.loads(path.read_bytes())
        for detection in detections:
            image = self._coco_api.imgs[detection["image_id"]]
            category = self._coco_api.cats[detection["category_id"]]
            detection["image_id"] = image.get("source_id", image["id"])
            detection["category_id"] = category.get("source_id", category["id"])
            if kind == "segm":
                del detection["bbox"]  # With it, pycocotools would size a mask by its box.
        write_json(path, [d for d in detections if d["category_id"] is not None], indent=None)


def save_detections_in(folder: Path, evaluator: Evaluator) -> None:
    """Not through the config, or its saved copy would make other runs write here too."""
    for metric in evaluator.metrics:
        if isinstance(metric, CheckedCocoMetric):
            metric.outfile_prefix = metric.outfile_prefix or str(folder / DETECTIONS)


def summarize(metrics: dict[str, float]) -> str:
    rows = [
        [name, *(f"{metrics[k]:.3f}" if k in metrics else "-" for k in keys)]
        for kind, name in _KINDS.items()
        if (keys := [f"coco/{kind}_mAP{column}" for column in _COLUMNS])[0] in metrics
    ]
    if rows:
        return table([["", *_COLUMNS.values()], *rows])
    return table([[name, f"{value:.3f}"] for name, value in metrics.items()] or [["No scores."]])
