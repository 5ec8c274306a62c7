"""Which validation images a classifier gets right."""

from collections.abc import Sequence

import numpy as np
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmpretrain.structures import DataSample

from ...engine.jackknife import Jackknife, jackknife, left_out_means


class HitsHook(Hook):
    """Holds the true and the predicted class of each image in the latest validation."""

    def __init__(self) -> None:
        self.rows: list[tuple[int, str, int, int]] = []

    def before_val_epoch(self, runner: Runner) -> None:
        self.rows = []

    def after_val_iter(
        self,
        runner: Runner,
        batch_idx: int,
        data_batch: object = None,
        outputs: Sequence[DataSample] | None = None,
    ) -> None:
        for sample in outputs or ():
            if len(sample.get("gt_label", ())) == 1 and "pred_score" in sample:
                name = sample.get("sample_idx", len(self.rows)), sample.get("img_path", "")
                self.rows.append((*name, int(sample.gt_label), int(sample.pred_score.argmax())))

    def jackknife(self, metric: str) -> Jackknife:
        rows = sorted(self.rows)
        hits = np.array([true == predicted for *_, true, predicted in rows])
        scores = {metric: left_out_means(hits, np.arange(len(rows)))} if rows else {}
        return jackknife((row[:3] for row in rows), scores)
