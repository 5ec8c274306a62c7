"""Gather the training images that docs/distillation.md distils on into one folder.

    python benchmarks/distill_images.py COCO PENNFUDAN CUHK03_NP OUT

CUHK03's crops are pasted onto sheets, so that they count by their pixels and not by their number.
"""

import json
import random
import shutil
import sys
from pathlib import Path

from PIL import Image

from acshift_mm.data.image_files import images_in
from acshift_mm.data.images import read_image

WIDTH, HEIGHT, COLUMNS, ROWS = 64, 160, 8, 3

coco, pennfudan, cuhk03, out = map(Path, sys.argv[1:])
out.mkdir(parents=True)
listed = json.loads((pennfudan / "annotations" / "instances_train.json").read_text())["images"]
people = [pennfudan / "images" / image["file_name"] for image in listed]
for path in [*images_in(coco / "train2017"), *people]:
    shutil.copyfile(path, out / path.name)

crops = images_in(cuhk03 / "detected" / "bounding_box_train")
random.Random(0).shuffle(crops)
for start in range(0, len(crops) - COLUMNS * ROWS + 1, COLUMNS * ROWS):
    sheet = Image.new("RGB", (COLUMNS * WIDTH, ROWS * HEIGHT))
    for place, path in enumerate(crops[start : start + COLUMNS * ROWS]):
        row, column = divmod(place, COLUMNS)
        sheet.paste(read_image(path).resize((WIDTH, HEIGHT)), (column * WIDTH, row * HEIGHT))
    sheet.save(out / f"sheet_{start:04}.jpg", quality=95)
