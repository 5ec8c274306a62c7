"""Train some of mmdet's detectors for a step with each family, and score each on two images.

python benchmarks/step_detectors.py COCO_FOLDER [CONFIG …]
"""

import argparse
import tempfile
from dataclasses import replace
from itertools import product
from pathlib import Path

from acshift_mm.backbones.family import type_name
from acshift_mm.config.job import Job
from acshift_mm.config.loading import load_config
from acshift_mm.tasks.run import run
from acshift_mm.tree import dicts_in

CONFIGS = (
    "faster-rcnn_r50_fpn_1x_coco",
    "mask-rcnn_r50_fpn_1x_coco",
    "cascade-mask-rcnn_r50_fpn_1x_coco",
    "retinanet_r50_fpn_1x_coco",
    "fcos_r50-caffe_fpn_gn-head_1x_coco",
    "atss_r50_fpn_1x_coco",
    "gfl_r50_fpn_1x_coco",
    "solov2_r50_fpn_1x_coco",
    "detr_r50_8xb2-150e_coco",
    "dino-4scale_r50_8xb2-12e_coco",
    "rtmdet_tiny_8xb32-300e_coco",
    "yolox_tiny_8xb8-300e_coco",
    "mask-rcnn_swin-t-p4-w7_fpn_1x_coco",
    "mask-rcnn_convnext-t-p4-w7_fpn_amp-ms-crop-3x_coco",
)
STARTS = {"acnet_r50": "hf://timm/resnet50.a1_in1k", "shift4c_r50": None}
SHORT = {
    "train_cfg.max_epochs": 1,
    **{f"{loop}_dataloader.num_workers": 0 for loop in ("train", "val")},
}


def small_copy(name: str, folder: str, images: int | None = None) -> str:
    cfg = load_config(name)
    for step in dicts_in([cfg.train_dataloader, cfg.val_dataloader]):
        if type_name(step) == "CocoDataset":
            step.indices = images
        if type_name(step) == "Resize":
            step.scale = (448, 320)
        if type_name(step) == "RandomChoiceResize":
            step.scales = [(448, 320)]
    cfg.dump(path := f"{folder}/{name}.py")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path)
    parser.add_argument("configs", nargs="*", default=CONFIGS)
    arguments = parser.parse_args()
    root, lines = arguments.coco, []
    with tempfile.TemporaryDirectory() as folder:
        for name, (backbone, weights) in product(arguments.configs, STARTS.items()):
            config = small_copy(name, folder, images=2)
            job = Job(config, None, Path(folder, f"{name}_{backbone}"), backbone, weights, root)
            outcome = run(replace(job, cfg_options=SHORT))
            lines.append(
                f"{name} {backbone}: {outcome.facts['steps']} step, {min(outcome.metrics)}"
            )
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
