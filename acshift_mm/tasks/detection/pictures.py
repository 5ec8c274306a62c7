"""Predictions drawn over their images."""

import re
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from matplotlib import rc_context
from mmdet.registry import HOOKS
from mmdet.structures import DetDataSample
from mmdet.structures.mask import mask2bbox
from mmdet.visualization import DetLocalVisualizer
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmengine.visualization import Visualizer
from PIL import Image
from torch import Tensor

from ...data.images import read_image
from ...files import save_picture

SCORE_THRESHOLD = 0.3
# Labels are drawn at a fixed size, and would cover a smaller picture.
_MIN_SIDE = 400
# Drawing takes about 100 bytes a pixel, and each mask one more. Full HD is kept whole.
_KEPT_PIXELS, _REDUCED_PIXELS = 1920 * 1080, 1280 * 960
_DRAWN_AT_ONCE = 8


def reduced_shape(shape: Sequence[int], least_pixels: int = 0) -> tuple[int, int]:
    """Return the height and width at which a photo's masks are made and drawn."""
    if (pixels := shape[0] * shape[1]) <= max(_KEPT_PIXELS, least_pixels):
        return shape[0], shape[1]
    factor = (max(_REDUCED_PIXELS, least_pixels) / pixels) ** 0.5
    return max(round(shape[0] * factor), 1), max(round(shape[1] * factor), 1)


def resize_mask(mask: Tensor, shape: Sequence[int]) -> np.ndarray:
    """Return the mask at ``shape``, as 0 and 1 in the column order that pycocotools encodes."""
    columns: np.ndarray = np.ascontiguousarray(mask.numpy().T > 0).view(np.uint8)
    if tuple(mask.shape) != tuple(shape):
        columns = cv2.resize(columns * np.uint8(255), (shape[0], shape[1]))
        columns >>= 7
    return columns.T


def draw(
    visualizer: Visualizer, photo: Image.Image, sample: DetDataSample, threshold: float
) -> Image.Image:
    """Draw predictions, which are in the pixels of ``sample.ori_shape``, over the photo."""
    height, width = reduced_shape(sample.ori_shape)
    zoom = max(_MIN_SIDE // max(height, width), 1)
    height, width = height * zoom, width * zoom
    smoothing = Image.Resampling.NEAREST if zoom > 1 else Image.Resampling.BILINEAR
    image = np.asarray(photo.resize((width, height), smoothing))
    del photo
    instances = sample.pred_instances.cpu()
    scale = torch.tensor([width / sample.ori_shape[1], height / sample.ori_shape[0]] * 2)
    kept = (instances.scores > threshold).nonzero()[:, 0]
    for group in kept.split(_DRAWN_AT_ONCE) if len(kept) else ():
        part = instances[group]
        if "bboxes" in part:
            part.bboxes = part.bboxes * scale
        if "masks" in part:
            masks = np.stack([resize_mask(mask, (height, width)) for mask in part.masks])
            part.masks = torch.from_numpy(np.ascontiguousarray(masks)).bool()
            if "bboxes" not in part or not part.bboxes.any():  # SOLO predicts no boxes.
                part.bboxes = mask2bbox(part.masks)
        with rc_context({"text.parse_math": False}):  # A class name may hold dollar signs.
            image = visualizer._draw_instances(
                image, part, *map(visualizer.dataset_meta.get, ("classes", "palette"))
            )
    return Image.fromarray(np.ascontiguousarray(image))


def picture_name(image_id: object, path: str) -> str:
    """Return a drawing's file name, whose id keeps equal names from two folders apart."""
    return re.sub(r"[\\/]", "_", f"{image_id}_{Path(path).stem}.jpg")


@HOOKS.register_module()
class PictureHook(Hook):
    """Draws the predictions of a test, or of the evaluation that ends a training run."""

    def __init__(self, folder: str | Path, ignore_exif: bool = False) -> None:
        self.folder, self.ignore_exif = Path(folder).absolute(), ignore_exif
        self.drawn = False

    def after_train(self, runner: Runner) -> None:
        # Only after its last evaluation is a run known to stop early.
        if runner.train_loop.stop_training and not self.drawn:
            runner.val_loop.run()

    def after_val_iter(self, runner: Runner, outputs: Sequence[DetDataSample], **_: object) -> None:
        if runner.iter >= runner.max_iters or runner.train_loop.stop_training:
            self.after_test_iter(runner, outputs)

    def after_test_iter(
        self, runner: Runner, outputs: Sequence[DetDataSample], **_: object
    ) -> None:
        self.drawn = True
        if not isinstance(visualizer := runner.visualizer, DetLocalVisualizer):
            visualizer = DetLocalVisualizer()
            visualizer.dataset_meta = runner.visualizer.dataset_meta
        for sample in outputs:
            path = self.folder / picture_name(sample.img_id, sample.img_path)
            photo = read_image(sample.img_path, self.ignore_exif)
            save_picture(path, draw(visualizer, photo, sample, SCORE_THRESHOLD))
