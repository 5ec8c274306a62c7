"""Predictions drawn over their images."""

from collections.abc import Sequence
from pathlib import Path

import mmcv
from mmdet.structures import DetDataSample
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmengine.visualization import Visualizer

from ...config.loading import dicts_in

SCORE_THRESHOLD = 0.3
# Labels are drawn at a fixed size, and would cover a smaller picture.
_MIN_SIDE = 400


def color_type_of(pipeline: object) -> str:
    return next(
        (step["color_type"] for step in dicts_in(pipeline) if "color_type" in step), "color"
    )


def draw(
    visualizer: Visualizer, sample: DetDataSample, path: Path, threshold: float, color_type: str
) -> None:
    image = mmcv.imread(sample.img_path, flag=color_type, channel_order="rgb")
    instances = sample.pred_instances.cpu()
    instances = instances[instances.scores > threshold]
    if (zoom := _MIN_SIDE // max(image.shape[:2])) > 1:
        image = image.repeat(zoom, 0).repeat(zoom, 1)
        if "bboxes" in instances:
            instances.bboxes = instances.bboxes * zoom
        if "masks" in instances:
            instances.masks = instances.masks.repeat_interleave(zoom, 1).repeat_interleave(zoom, 2)
    shown = type(sample)(pred_instances=instances)
    visualizer.add_datasample(
        path.name, image, shown, draw_gt=False, pred_score_thr=threshold, out_file=str(path)
    )


class PictureHook(Hook):
    """Draws the predictions of a test, or of the evaluation that ends a training run."""

    def __init__(self, folder: Path, color_type: str) -> None:
        self.folder, self.color_type = folder.absolute(), color_type
        self.drawn = False

    def after_train(self, runner: Runner) -> None:
        # Only after its last evaluation is a run known to stop early.
        if runner.train_loop.stop_training and not self.drawn:
            runner.val_loop.run()

    def after_val_iter(
        self,
        runner: Runner,
        batch_idx: int,
        data_batch: object = None,
        outputs: Sequence[DetDataSample] = (),
    ) -> None:
        if runner.iter >= runner.max_iters or runner.train_loop.stop_training:
            self.after_test_iter(runner, batch_idx, data_batch, outputs)

    def after_test_iter(
        self,
        runner: Runner,
        batch_idx: int,
        data_batch: object = None,
        outputs: Sequence[DetDataSample] = (),
    ) -> None:
        self.drawn = True
        for sample in outputs:
            # The id keeps equal names from two folders apart.
            path = self.folder / f"{sample.img_id}_{Path(sample.img_path).stem}.jpg"
            draw(runner.visualizer, sample, path, SCORE_THRESHOLD, self.color_type)
