"""``--demo``: drawn figures that two cameras see, and a schedule of a minute or two on a CPU."""

from pathlib import Path

import numpy as np
from mmengine.config import Config
from PIL import Image, ImageDraw

from ...files import atomic

# Of each shot's hat, shirt, stripe and trousers: left, top, right and bottom.
_CLOTHES = ((10, 3, 22, 12), (6, 13, 26, 36), (6, 21, 26, 26), (9, 37, 23, 60))
_CAMERA_TINTS = ((1.0, 0.9, 0.75), (0.7, 0.8, 1.0))


def _shot(colours: np.ndarray, camera: int, random: np.random.Generator) -> Image.Image:
    blotches = random.integers(0, 256, (6, 3, 3), dtype=np.uint8)
    image = Image.fromarray(blotches).resize((32, 64), Image.Resampling.BICUBIC)
    offset = np.tile(random.integers(-3, 4, 2), 2)
    for box, colour in zip(_CLOTHES, colours * _CAMERA_TINTS[camera], strict=True):
        fill = tuple((colour * random.uniform(0.85, 1)).astype(int).tolist())
        ImageDraw.Draw(image).rectangle((box + offset).tolist(), fill)
    return image


def draw_dataset(root: Path, trained: int = 200, tested: int = 40) -> None:
    """Draw the demo's figures in Market-1501's layout, the same every time."""
    random = np.random.default_rng(0)
    for identity in range(1, trained + tested + 1):
        colours = random.integers(0, 256, (len(_CLOTHES), 3))
        for camera, shot in np.ndindex(2, 3):
            folder = "bounding_box_test" if shot else "query"
            folder = "bounding_box_train" if identity <= trained else folder
            path = root / folder / f"{identity:04}_c{camera + 1}_{shot}.png"
            image = _shot(colours, camera, random)
            if not path.exists():
                with atomic(path) as partial:
                    image.save(partial, format="png")


def use_demo_recipe(cfg: Config) -> None:
    data = dict(size=(64, 32), identities=8, images=4, erasing=0.0, workers=0)
    schedule = dict(steps=200, warm_up=10, save_every=100, final_factor=0.05)
    cfg.merge_from_dict(dict(data=data, schedule=schedule))
