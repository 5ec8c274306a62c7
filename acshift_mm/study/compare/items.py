"""What a comparison needs of a run beside its scores: their jackknife, and the model's costs."""

import copy
import math
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from mmengine.device import get_device
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmengine.structures import BaseDataElement

from ...config.loading import section
from ...config.plan import Plan
from ...engine.costs import milliseconds, multiply_adds
from ...engine.metrics import Outcome
from ...tasks.reid.settings import Data
from ...tree import Settings
from .jackknife import GROUPS, Jackknife, groups_of, jackknife, left_out_means

if TYPE_CHECKING:
    from pycocotools.cocoeval import COCOeval

_TIMED_IMAGES = 8


def left_out_aps(evaluated: "COCOeval", cap: int) -> list[float]:
    """Return the AP with each group left out: all sizes, ``cap`` detections per class and image."""
    part, params = copy.copy(evaluated), copy.deepcopy(evaluated.params)
    params.areaRng, params.maxDets = params.areaRng[:1], [cap]
    groups, aps = groups_of(np.array(params.imgIds)), []
    # The matches are listed by class, by size and by image.
    matches = np.array(evaluated.evalImgs, object).reshape(-1, len(groups))
    for group in np.unique(groups):
        part.evalImgs = np.where(groups == group, np.array(None), matches).ravel().tolist()
        with redirect_stdout(None):
            part.accumulate(params)
        precision = part.eval["precision"][part.eval["precision"] > -1]
        aps.append(float(precision.mean()) if precision.size else math.nan)
    return aps


def _costs(predict: Callable[..., object], batches: list, images: int) -> Settings:
    (spent,) = milliseconds([(predict, batches)])
    return dict(
        inference_ms=spent * len(batches) / images,
        multiply_adds=multiply_adds(predict, batches) / images,
    )


class ItemsHook(Hook):
    """Holds what the latest validation gave for each image: COCO's matches, or a class."""

    runner: Runner | None = None

    def before_train(self, runner: Runner) -> None:
        self.runner, metrics = runner, runner.val_evaluator.metrics if runner.val_loop else ()
        self.coco = next((metric for metric in metrics if hasattr(metric, "observers")), None)
        if self.coco:
            self.coco.use_mp_eval = False
            self.coco.observers.append(lambda ap: self.matches.update({ap.params.iouType: ap}))

    def before_val_epoch(self, runner: Runner) -> None:
        self.matches: dict[str, COCOeval] = {}
        # A classified image's index, its file, its true class and the predicted one.
        self.rows: list[tuple[int, str, int, int]] = []

    def after_val_iter(
        self, runner: Runner, outputs: Sequence[BaseDataElement], **_: object
    ) -> None:
        for sample in outputs:
            if len(sample.get("gt_label", ())) == 1 and "pred_score" in sample:
                name = sample.get("sample_idx", len(self.rows)), sample.get("img_path", "")
                self.rows.append((*name, int(sample.gt_label), int(sample.pred_score.argmax())))

    def _jackknife(self) -> Jackknife:
        if not (coco := self.coco):
            rows = sorted(self.rows)
            hits = np.array([true == predicted for *_, true, predicted in rows])
            scores = {"accuracy/top1": left_out_means(hits, np.arange(len(rows)))} if rows else {}
            return jackknife((row[:3] for row in rows), scores)
        nothing_found = [0.0] * min(len(set(coco.img_ids)), GROUPS)
        aps = {kind: left_out_aps(each, coco.cap) for kind, each in self.matches.items()}
        scores = {f"{coco.prefix}/{kind}_mAP": aps.get(kind, nothing_found) for kind in coco.kinds}
        return jackknife(coco.image_names(), scores)

    def facts(self) -> Settings:
        assert self.runner
        batches, images = [], 0
        for batch in self.runner.val_dataloader:
            batches.append(batch)
            if (images := images + len(batch["inputs"])) >= _TIMED_IMAGES:
                break
        costs = _costs(self.runner.model.eval().test_step, batches, images)
        return dict(costs, jackknife=self._jackknife())


def reid_facts(plan: Plan, outcome: Outcome) -> Settings:
    """Return a re-ID run's costs and jackknife. A person's queries are alike, so share a group."""
    from ...tasks.reid.loaders import plain_loader  # These need torchreid.
    from ...tasks.reid.scoring import Ranked

    assert isinstance(outcome, Ranked) and outcome.model
    left_out = {
        key.format(metric): left_out_means(each.values[metric], each.identities)
        for key, each in outcome.queries.items()
        for metric in ("rank1", "mAP")
    }
    names = (Path(crop.name).name for each in outcome.sets for crop in each.query + each.gallery)
    own = outcome.sets[0]
    loader = plain_loader(own.query, own.read, section(Data, plan.cfg, "data"))
    images = next(iter(loader))["img"].to(get_device())
    return dict(_costs(outcome.model, [images], len(images)), jackknife=jackknife(names, left_out))
