"""mmdet's COCO metric, made to agree with pycocotools on the user's own file."""

import io
import json
import math
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path

from mmdet.evaluation import CocoMetric
from mmdet.registry import METRICS
from mmengine.evaluator import Evaluator
from mmengine.logging import print_log
from pycocotools.cocoeval import COCOeval

from ...compat.coco_summary import ap_at
from ...errors import InputError
from ...files import write_json
from ...messages import table
from ...tree import Settings
from .coco_file import is_repaired_copy

DETECTIONS = "detections"
_COLUMNS = {"": "AP", "_50": "AP50", "_75": "AP75", "_s": "small", "_m": "medium", "_l": "large"}
_KINDS = {"bbox": "box", "segm": "mask"}
_COCO_LIMITS = (1, 10, 100)


def detection_cap(proposal_nums: Sequence[int] | int | None) -> int:
    """Return how many detections of one class in one image count for AP."""
    limits = [proposal_nums] if isinstance(proposal_nums, int) else proposal_nums or _COCO_LIMITS
    if not all(type(limit) is int and limit > 0 for limit in limits):
        raise InputError(f"proposal_nums={proposal_nums!r} must be whole numbers of 1 or more.")
    return max(limits)


@METRICS.register_module()
class CheckedCocoMetric(CocoMetric):
    """Scores the images that were run, gives 0 for no detections, and omits undefined figures.

    AP counts as many detections as the largest of ``proposal_nums``, or COCO's 100 without them.
    """

    def __init__(
        self,
        ann_file: str | None = None,
        proposal_nums: Sequence[int] | int | None = None,
        **arguments: object,
    ) -> None:
        super().__init__(ann_file, **arguments)
        self.cap = detection_cap(proposal_nums)
        self.use_mp_eval = bool(arguments.get("use_mp_eval")) and self.cap == _COCO_LIMITS[-1]
        self._has_source_ids = bool(ann_file and is_repaired_copy(Path(ann_file)))
        # Of the latest evaluation: for "bbox" and "segm", the AP of each class that has objects.
        self.per_class: dict[str, dict[str, float]] = {}
        # Each is called with each of pycocotools' evaluations.
        self.observers: list[Callable[[COCOeval], None]] = []
        self.kinds = [kind for kind in self.metrics if kind in _KINDS]
        recalls = self.kinds != self.metrics or "AR" in str(self.metric_items)
        given = [proposal_nums] if isinstance(proposal_nums, int) else list(proposal_nums or ())
        if not recalls:
            self.proposal_nums = [min(limit, self.cap) for limit in _COCO_LIMITS[:2]] + [self.cap]
        elif given:  # Otherwise mmdet's own, after which it names its recalls.
            self.proposal_nums = given

    def compute_metrics(self, results: list[tuple[Settings, Settings]]) -> dict[str, float]:
        self.img_ids = [prediction["img_id"] for _, prediction in results]
        self._coco_api.dataset.setdefault("info", {})  # Some pycocotools releases require it.
        self.per_class = {}
        dumped = self.kinds if self.outfile_prefix else []
        if any(len(prediction["scores"]) for _, prediction in results):
            with ap_at(self.cap, self._record), redirect_stdout(io.StringIO()) as printed:
                scores = super().compute_metrics(results)
            print_log(f"pycocotools:\n{printed.getvalue()}", logger="current")
            for kind in dumped:
                self._restore_ids(kind)
        else:
            scores = {f"{k}_mAP{column}": 0.0 for k in self.kinds for column in ("", "_50", "_75")}
            for kind in dumped:
                write_json(Path(f"{self.outfile_prefix}.{kind}.json"), [])
        # pycocotools gives -1, and mmdet NaN, where there is no object to find.
        return {k: float(v) for k, v in scores.items() if v >= 0 and not math.isnan(v)}

    def _record(self, evaluated: COCOeval) -> None:
        if not (params := evaluated.params).useCats:
            return
        for observe in self.observers:
            observe(evaluated)
        # By IoU threshold, recall, class, size and limit.
        aps = evaluated.eval["precision"][..., 0, params.maxDets.index(self.cap)].mean((0, 1))
        names = (category["name"] for category in self._coco_api.loadCats(params.catIds))
        found = zip(names, aps.tolist(), strict=True)
        self.per_class[params.iouType] = {name: round(ap, 3) for name, ap in found if ap >= 0}

    def image_names(self) -> list[object]:
        """Return the file names of the latest evaluation's images, in the order of their ids."""
        return [self._coco_api.imgs[i].get("file_name", i) for i in sorted(self.img_ids)]

    def _restore_ids(self, kind: str) -> None:
        """Rewrite the dumped detections with the ids of the user's file."""
        path = Path(f"{self.outfile_prefix}.{kind}.json")
        detections = json.loads(path.read_bytes())
        for detection in detections:
            image = self._coco_api.imgs[detection["image_id"]]
            category = self._coco_api.cats[detection["category_id"]]
            if self._has_source_ids:
                detection["image_id"] = image.get("source_id", image["id"])
                detection["category_id"] = category.get("source_id", category["id"])
            if kind == "segm":
                del detection["bbox"]  # With it, pycocotools would size a mask by its box.
        write_json(path, [d for d in detections if d["category_id"] is not None], indent=None)


def coco_metrics(evaluator: Evaluator) -> list[CheckedCocoMetric]:
    return [metric for metric in evaluator.metrics if isinstance(metric, CheckedCocoMetric)]


def save_detections_in(folder: Path, evaluator: Evaluator) -> None:
    """Make the metrics write to ``folder``. Set in the config, other runs would inherit it."""
    for number, metric in enumerate(coco_metrics(evaluator), 1):
        name = f"{DETECTIONS}.{number}" if hasattr(evaluator, "dataset_prefixes") else DETECTIONS
        metric.outfile_prefix = metric.outfile_prefix or str(folder / name)


def class_table(per_class: dict[str, dict[str, float]]) -> str:
    names = next(iter(per_class.values()))
    rows = [[name, *(f"{aps[name]:.3f}" for aps in per_class.values())] for name in names]
    return table([["class", *(f"{_KINDS[kind]} AP" for kind in per_class)], *rows])


def summarize(metrics: dict[str, float]) -> str:
    rows = [
        [name, *(f"{metrics[k]:.3f}" if k in metrics else "-" for k in keys)]
        for kind, name in _KINDS.items()
        if (keys := [f"coco/{kind}_mAP{column}" for column in _COLUMNS])[0] in metrics
    ]
    if rows:
        return table([["", *_COLUMNS.values()], *rows])
    return table([[name, f"{value:.3f}"] for name, value in metrics.items()] or [["No scores."]])
