"""Time the check of a COCO file against parsing it, at a tenth of COCO's size and at all of it.

python benchmarks/coco_check.py
"""

import json
import tempfile
import time
from pathlib import Path

from PIL import Image

from acshift_mm.tasks.detection.coco_file import CocoFile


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


def main() -> None:
    for images, objects in ((11_800, 86_000), (118_000, 860_000)):
        with tempfile.TemporaryDirectory() as name:
            path = write(Path(name), images, objects)
            start = time.perf_counter()
            parsed = json.loads(path.read_bytes())
            parsing = time.perf_counter() - start
            del parsed
            start = time.perf_counter()
            file = CocoFile(path, path.parent, masks=True)
            file.for_model(file.classes, path.parent, training=True)
            checking = time.perf_counter() - start - parsing
            print(
                f"{objects} annotations: {parsing:.1f} s to parse, {checking:.1f} s more to check"
            )


if __name__ == "__main__":
    main()
