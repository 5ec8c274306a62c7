"""Time the check of a COCO file against parsing it, at a tenth of COCO's size and at all of it.

python benchmarks/coco_check.py
"""

import json
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from PIL import Image

from acshift_mm.tasks.detection.coco_annotations import check_annotations
from acshift_mm.tasks.detection.coco_file import collector_paused
from acshift_mm.tasks.detection.coco_images import check_images
from acshift_mm.tasks.detection.findings import Findings


def write(folder: Path, images: int, objects: int) -> Path:
    Image.new("RGB", (64, 48)).save(folder / "model.jpg")
    picture = (folder / "model.jpg").read_bytes()
    for number in range(images):
        (folder / f"{number}.jpg").write_bytes(picture)
    shape = dict(bbox=[2.5, 3.5, 20, 9], area=90.5, iscrowd=0, segmentation=[[12.25, 7.75] * 28])
    content = dict(
        images=[dict(id=n, file_name=f"{n}.jpg", width=64, height=48) for n in range(images)],
        categories=[dict(id=n, name=f"class {n}") for n in range(80)],
        annotations=[
            dict(shape, id=n + 1, image_id=n % images, category_id=n % 80) for n in range(objects)
        ],
    )
    (folder / "instances.json").write_text(json.dumps(content))
    return folder / "instances.json"


@collector_paused()
def main() -> None:
    for images, objects in ((11_800, 86_000), (118_000, 860_000)):
        with tempfile.TemporaryDirectory() as name:
            path = write(Path(name), images, objects)
            found, times = Findings(path), [time.perf_counter()]
            content = json.loads(path.read_bytes())
            times.append(time.perf_counter())
            by_id = check_images(content["images"], path.parent, False, found)
            times.append(time.perf_counter())
            check_annotations(content["annotations"], by_id, dict.fromkeys(range(80)), True, found)
            times.append(time.perf_counter())
        parsing, opening, checking = (end - start for start, end in pairwise(times))
        print(f"{objects} annotations: {parsing:.1f} s to parse and {checking:.1f} s to check")
        print(f"{images} images: {opening:.1f} s to read their headers")


if __name__ == "__main__":
    main()
