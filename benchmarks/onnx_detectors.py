"""Train four of mmdet's detectors briefly, export each whole, and compare the detections.

python benchmarks/onnx_detectors.py COCO_FOLDER_TO_TRAIN_ON PHOTOS WORK_DIR

The reference is mmdet's own test step in PyTorch. Finished runs in WORK_DIR are kept.
"""

import argparse
from pathlib import Path

import numpy as np
from step_detectors import small_copy

import acshift_mm
from acshift_mm.config.job import Job
from acshift_mm.config.loading import load_config
from acshift_mm.data.image_files import list_images
from acshift_mm.deploy.export import Export, export
from acshift_mm.tasks.run import run
from acshift_mm.tree import dicts_in

BACKBONES = {
    "faster-rcnn_r50_fpn_1x_coco": "resnet50",
    "cascade-mask-rcnn_r50_fpn_1x_coco": "acnet_r18",
    "retinanet_r50_fpn_1x_coco": "acnet_r50",
    "fcos_r50-caffe_fpn_gn-head_1x_coco": "acnet_r18",
}
SHORT = {
    "train_cfg.max_epochs": 1,
    "param_scheduler": None,
    "optim_wrapper.optimizer": dict(_delete_=True, type="AdamW", lr=1e-4, weight_decay=0.01),
    "val_dataloader.dataset.indices": 2,
    **{f"{loop}_dataloader.num_workers": 0 for loop in ("train", "val")},
}
SCALES, PHOTOS = ((333, 200), (640, 427), (1333, 800)), 4


def trained(name: str, root: Path, folder: Path) -> Path:
    if not (checkpoint := folder / name / "epoch_1.pth").exists():
        weights = f"hf://timm/resnet{BACKBONES[name][-2:]}.a1_in1k"
        cfg = load_config(config := small_copy(name, str(folder)))
        for part in dicts_in(cfg.model.get("train_cfg", {}).get("rcnn")):
            if "num" in part:
                part.num = 32  # RoIs per image, which set the time of a step.
        cfg.dump(config)
        run(Job(config, None, folder / name, BACKBONES[name], weights, root, cfg_options=SHORT))
    return checkpoint


def at_scale(name: str, scale: tuple[int, int], folder: Path) -> dict[str, object]:
    steps = load_config(folder / name / f"{name}.py").test_dataloader.dataset.pipeline
    resize = next(number for number, step in enumerate(steps) if "scale" in step)
    return {f"test_dataloader.dataset.pipeline.{resize}.scale": scale}


def compare(name: str, checkpoint: Path, photos: list[Path], folder: Path) -> str:
    if not (exported := checkpoint.with_suffix(".onnx")).exists():
        export(Export(str(checkpoint), exported, whole_model=True))
    counts, rows = np.zeros(2, int), []
    for number, scale in enumerate(SCALES):
        options, chosen = at_scale(name, scale, folder), photos[number * PHOTOS :][:PHOTOS]
        models = (
            acshift_mm.load(m, score_thr=0, cfg_options=options) for m in (checkpoint, exported)
        )
        for expected, actual in zip(*(model(chosen) for model in models), strict=True):
            counts += len(expected), len(actual)
            for index, box in enumerate(expected.boxes):
                apart = np.abs(actual.boxes - box).max(1)
                twin = (apart + 1e4 * (actual.labels != expected.labels[index])).argmin()
                masks = expected.masks is not None
                pixels = (actual.masks[twin] != expected.masks[index]).sum() if masks else 0
                rows.append(
                    (apart[twin], abs(actual.scores[twin] - expected.scores[index]), pixels)
                )
    same = np.array([row for row in rows if row[0] < 0.1])
    return (
        f"{name}: {counts[0]} detections in PyTorch and {counts[1]} in ONNX Runtime, {len(same)} "
        "the same. At most {:.1e} px, {:.1e} of score and {:.0f} mask pixels apart.".format(
            *same.max(0)
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("coco", "photos", "folder"):
        parser.add_argument(name, type=Path)
    root, photos, folder = vars(parser.parse_args()).values()
    folder.mkdir(parents=True, exist_ok=True)
    photos = list_images([photos])
    lines = [compare(name, trained(name, root, folder), photos, folder) for name in BACKBONES]
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
