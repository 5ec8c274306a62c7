"""``--demo``: a data set of drawn shapes, and a schedule that learns it in minutes on a CPU."""

from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config
from PIL import Image, ImageDraw

from ...backbones.family import type_name
from ...files import atomic, write_json
from ...tree import dicts_in
from .datasets import trains_masks

SIZE = 128
COUNTS = {"train": 240, "val": 24}
CORNERS = {"circle": 24, "square": 4, "triangle": 3}
EPOCHS = 2


def _scene(random: np.random.Generator) -> tuple[Image.Image, list[dict[str, Any]]]:
    """Draw up to three shapes that do not touch, in random colours, with their annotations."""
    blotches = random.integers(0, 110, (5, 5, 3), dtype=np.uint8)
    image = Image.fromarray(blotches).resize((SIZE, SIZE), Image.Resampling.BICUBIC)
    placed: list[tuple[np.ndarray, float]] = []
    shapes: list[dict[str, Any]] = []
    for _ in range(12):
        radius = random.uniform(17, 30)
        centre = random.uniform(radius, SIZE - radius, 2)
        if len(placed) == 3 or any(np.hypot(*(centre - c)) < radius + r for c, r in placed):
            continue
        placed.append((centre, radius))
        label = int(random.integers(len(CORNERS)))
        corners = list(CORNERS.values())[label]
        angles = random.uniform(0, 2 * np.pi) + np.arange(corners) * 2 * np.pi / corners
        points = (centre + radius * np.stack([np.cos(angles), np.sin(angles)], 1)).round(1)
        colour = tuple(random.integers(120, 256, 3).tolist())
        ImageDraw.Draw(image).polygon((points - 0.5).ravel().tolist(), fill=colour)
        box = [*points.min(0).tolist(), *np.ptp(points, axis=0).tolist()]
        area = float(corners / 2 * radius**2 * np.sin(2 * np.pi / corners))
        outline = dict(bbox=box, segmentation=[points.ravel().tolist()], area=area)
        shapes.append(dict(category_id=label + 1, **outline, iscrowd=0))
    return image, shapes


def draw_dataset(root: Path, counts: dict[str, int] = COUNTS) -> None:
    """Draw the demo's shapes in the standard COCO layout, the same every time."""
    for seed, (split, count) in enumerate(counts.items()):
        path = root / "annotations" / f"instances_{split}.json"
        if path.exists():
            continue
        random = np.random.default_rng(seed)
        images: list[dict[str, Any]] = []
        annotations: list[dict[str, Any]] = []
        for number in range(1, count + 1):
            image, shapes = _scene(random)
            name = f"{split}_{number:03}.png"
            with atomic(root / split / name) as partial:
                image.save(partial, format="png")
            images.append(dict(id=number, file_name=name, width=SIZE, height=SIZE))
            for shape in shapes:
                annotations.append(dict(shape, id=len(annotations) + 1, image_id=number))
        categories = [dict(id=number, name=name) for number, name in enumerate(CORNERS, 1)]
        content = dict(info={}, images=images, annotations=annotations, categories=categories)
        write_json(path, content, indent=None)


def _loader(masks: bool, training: bool) -> dict[str, Any]:
    load = dict(type="LoadAnnotations", with_bbox=True, with_mask=masks)
    resize = dict(type="Resize", scale=(SIZE, SIZE), keep_ratio=True)
    steps = [load, resize, dict(type="RandomFlip", prob=0.5)] if training else [resize, load]
    pipeline = [dict(type="LoadImageFromFile"), *steps, dict(type="PackDetInputs")]
    return dict(
        batch_size=4,
        num_workers=0,
        sampler=dict(type="DefaultSampler", shuffle=training),
        dataset=dict(type="CocoDataset", ann_file="", test_mode=not training, pipeline=pipeline),
    )


def use_demo_recipe(cfg: Config) -> None:
    """Keep the model's layers, and fit the rest to small pictures of a few objects."""
    masks = trains_masks(cfg)
    cfg.train_dataloader = _loader(masks, training=True)
    for loop in ("val", "test"):
        cfg[f"{loop}_dataloader"] = _loader(masks, training=False)
        cfg[f"{loop}_evaluator"] = dict(type="CocoMetric", metric=["bbox", "segm"][: 1 + masks])
    cfg.train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=EPOCHS, val_interval=1)
    adamw = dict(type="AdamW", lr=4e-4, weight_decay=0.05)
    cfg.optim_wrapper = dict(type="OptimWrapper", optimizer=adamw, clip_grad=dict(max_norm=10))
    cfg.param_scheduler = [
        dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=20),
        dict(type="CosineAnnealingLR", end=EPOCHS, convert_to_iter_based=True),
    ]
    cfg.auto_scale_lr = dict(enable=False, base_batch_size=4)
    checkpoint = dict(_delete_=True, type="CheckpointHook", interval=1, max_keep_ckpts=1)
    hooks = dict(logger=dict(type="LoggerHook", interval=10), checkpoint=checkpoint)
    cfg.merge_from_dict(dict(default_hooks=hooks))
    cfg.log_processor = dict(window_size=10, by_epoch=True)
    for node in dicts_in([cfg.model.get("train_cfg"), cfg.model.get("test_cfg")]):
        if "nms_pre" in node and "score_thr" not in node:
            node.update(nms_pre=200, max_per_img=60)
        if "score_thr" in node:
            node.max_per_img = 10
        if type_name(node) == "RandomSampler" and node.get("add_gt_as_proposals"):
            node.num = 32
