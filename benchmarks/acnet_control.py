"""Compare ResNet-50 with ACNet, and with GCNet's block as a control that is known to gain on COCO.

python benchmarks/acnet_control.py DATA WORK_DIR [--epochs N] [--size PIXELS]
"""

import argparse
from pathlib import Path

from acshift_mm.config.job import Job
from acshift_mm.study.compare import compare
from acshift_mm.study.compare.contenders import Contender

# As in mmdet's gcnet/mask-rcnn_r50-gcb-r4-c3-c5_fpn_1x_coco.py.
CONTEXT_BLOCKS = dict(
    cfg=dict(type="ContextBlock", ratio=1 / 4),
    stages=(False, True, True, True),
    position="after_conv3",
)
SCORE_AT_THE_END = {"train_cfg.val_interval": 10**6}
CONTENDERS = [
    Contender("resnet50", "resnet50"),
    Contender("acnet_r50", "acnet_r50"),
    Contender("gcnet_r50", "resnet50", options={"model.backbone.plugins": [CONTEXT_BLOCKS]}),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_root", type=Path)
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--size", type=int)
    parser.add_argument("--seeds", type=int, default=5)
    flags = vars(parser.parse_args())
    seeds = flags.pop("seeds")
    job = Job("mask_rcnn_acnet_r50_fpn_finetune.py", cfg_options=SCORE_AT_THE_END, **flags)
    compare(job, CONTENDERS, seeds)


if __name__ == "__main__":
    main()
