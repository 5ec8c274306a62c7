# Multi-4C Shift-101. It starts at random, so nothing is frozen. With fewer than about 8 images per
# GPU, prefer norm_cfg=dict(type="SyncBN") or dict(type="GN", num_groups=32).
# With weights from `distill`, use mask_rcnn_r50_fpn.py and --backbone, which keep the norms frozen.
_base_ = "./mask_rcnn_r50_fpn.py"

model = dict(
    backbone=dict(
        type="ShiftResNet",
        depth=101,
        neighborhood="4c",
        frozen_stages=-1,
        norm_eval=False,
        init_cfg=None,
    )
)
