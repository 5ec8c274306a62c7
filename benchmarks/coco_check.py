"""Time the whole check of a training file of COCO's size, with polygons and with run lengths.

python benchmarks/coco_check.py
"""

import json
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pycocotools.mask as rle
from PIL import Image

IMAGES, OBJECTS = 118_000, 860_000


def write_images(folder: Path) -> None:
    Image.new("RGB", (640, 480)).save(folder / "model.jpg")
    picture = (folder / "model.jpg").read_bytes()
    for number in range(IMAGES):
        (folder / f"{number}.jpg").write_bytes(picture)


def write_annotations(path: Path, run_lengths: bool) -> None:
    """Each object is an ellipse of 28 points and 120×90 px."""
    angles = np.linspace(0, 2 * np.pi, 28, endpoint=False)
    polygon = np.stack([300 + 60 * np.cos(angles), 200 + 45 * np.sin(angles)], 1).round(2)
    mask = [polygon.ravel().tolist()]
    if run_lengths:
        mask = dict(size=[480, 640], counts=rle.frPyObjects(mask, 480, 640)[0]["counts"].decode())
    shape = dict(bbox=[240.5, 155.5, 120, 90], area=8400.5, iscrowd=0, segmentation=mask)
    content = dict(
        images=[dict(id=n, file_name=f"{n}.jpg", width=640, height=480) for n in range(IMAGES)],
        categories=[dict(id=n, name=f"class {n}") for n in range(80)],
        annotations=[
            dict(shape, id=n + 1, image_id=n // 8, category_id=n % 80) for n in range(OBJECTS)
        ],
    )
    path.write_text(json.dumps(content))


def main() -> None:
    # Here, as the processes that read the headers import this file.
    from acshift_mm.tasks.detection.coco_file import CocoFile
    from acshift_mm.tasks.detection.formats.coco import read_coco

    with tempfile.TemporaryDirectory() as name:
        write_images(folder := Path(name))
        for masks in ("polygons", "run lengths"):
            write_annotations(path := folder / "instances.json", masks == "run lengths")
            os.sync()  # Or writing these files would be timed too.
            start = time.perf_counter()
            file = CocoFile(read_coco(path, folder), masks=True, scored=False)
            file.for_model(file.classes, folder)
            print(f"{OBJECTS} objects as {masks}: {time.perf_counter() - start:.1f} s")
            del file


if __name__ == "__main__":
    main()
