"""Time finding, reading, checking and splitting VOC and YOLO labels, at two sizes.

python benchmarks/label_reading.py
"""

import io
import tempfile
import time
from pathlib import Path

from PIL import Image

COUNTS, OBJECTS, PER_FOLDER = (2_000, 20_000), 7, 50
CORNERS = "<xmin>{0}</xmin><ymin>5</ymin><xmax>60</xmax><ymax>40</ymax>"
ENTRIES = (
    f"<object><name>c{n}</name><bndbox>{CORNERS.format(n)}</bndbox></object>"
    for n in range(OBJECTS)
)
TEXTS = {
    ".xml": f"<annotation>{''.join(ENTRIES)}</annotation>",
    ".txt": "".join(f"{n} 0.5 0.5 0.{n + 1} 0.4\n" for n in range(OBJECTS)),
}


def write_labels(root: Path, suffix: str, count: int) -> None:
    """Write videos' frames, whose names repeat in each folder, and lists that split them."""
    Image.new("RGB", (64, 48)).save(picture := io.BytesIO(), "jpeg")
    names = [f"video{n // PER_FOLDER}/frame{n % PER_FOLDER}" for n in range(count)]
    for name in names:
        for path, content in (
            (root / f"images/{name}.jpg", picture.getvalue()),
            (root / f"labels/{name}{suffix}", TEXTS[suffix].encode()),
        ):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    (root / "train.txt").write_text("\n".join(names[count // 5 :]))
    (root / "val.txt").write_text("\n".join(names[: count // 5]))


def main() -> None:
    # Here, as the processes that read the headers import this file.
    from acshift_mm.config.job import Job
    from acshift_mm.tasks.detection.data import check_data
    from acshift_mm.tasks.run import planned

    times = []
    for suffix in TEXTS:
        for count in COUNTS:
            with tempfile.TemporaryDirectory() as name:
                write_labels(root := Path(name, "data"), suffix, count)
                job = Job("mask_rcnn_r50_fpn.py", data_root=root, work_dir=Path(name, "run"))
                with planned(job) as (plan, _):
                    start = time.perf_counter()
                    check_data(plan)
                    times.append(f"{count} {suffix} files: {time.perf_counter() - start:.1f} s")
    print("", *times, sep="\n")


if __name__ == "__main__":
    main()
