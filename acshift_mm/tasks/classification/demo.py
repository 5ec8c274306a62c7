"""``--demo``: drawn patterns in class folders, and a schedule of a minute or two on a CPU."""

from pathlib import Path

import numpy as np
from mmengine.config import Config
from PIL import Image

from ...files import atomic
from .configured import datasets_of

SIZE, EPOCHS = 32, 4
COUNTS = {"train": 160, "val": 20}


def _pattern(name: str, random: np.random.Generator) -> Image.Image:
    rows, columns = np.indices((SIZE, SIZE)) - random.uniform(8, 24, (2, 1, 1))
    pace = random.uniform(0.5, 1.1)
    waves = {
        "checks": np.sin(pace * rows) * np.sin(pace * columns),
        "rings": np.sin(pace * np.hypot(rows, columns)),
        "stripes": np.sin(pace * (rows + random.uniform(-1, 1) * columns)),
    }
    dark, light = random.uniform(0, 100, 3), random.uniform(140, 255, 3)
    noise = random.normal(0, 12, (SIZE, SIZE, 3))
    pixels = np.where(waves[name][..., None] > 0, dark, light) + noise
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def draw_dataset(root: Path, counts: dict[str, int] = COUNTS) -> None:
    """Draw the demo's patterns into class folders, the same every time."""
    random = np.random.default_rng(0)
    for split, count in counts.items():
        for name in ("checks", "rings", "stripes"):
            for number in range(count):
                image, path = _pattern(name, random), root / split / name / f"{number:03}.png"
                if not path.exists():
                    with atomic(path) as partial:
                        image.save(partial, format="png")


def use_demo_recipe(cfg: Config) -> None:
    for loop in ("train", "val", "test"):
        loader = cfg[f"{loop}_dataloader"]
        loader.update(batch_size=16, num_workers=0)
        for dataset in datasets_of(cfg, loop):
            kept = ("FromFile", "PackInputs")
            dataset.pipeline = [step for step in dataset.pipeline if step.type.endswith(kept)]
    cfg.train_cfg = dict(by_epoch=True, max_epochs=EPOCHS, val_interval=1)
    cfg.optim_wrapper = dict(optimizer=dict(type="AdamW", lr=1e-3))
    cfg.param_scheduler = dict(type="CosineAnnealingLR", end=EPOCHS, convert_to_iter_based=True)
    cfg.auto_scale_lr = dict(enable=False, base_batch_size=16)
    hooks = dict(logger=dict(interval=10), checkpoint=dict(max_keep_ckpts=1))
    cfg.merge_from_dict(dict(default_hooks=hooks))
