# Multi-4C Shift-101 from random weights. Batch-hard mining then tends to collapse, so this warms up
# and mines softly. With weights from `distill`, use trinet_r50_cuhk03.py and --backbone.
_base_ = "./trinet_r50_cuhk03.py"

model = dict(backbone=dict(type="ShiftResNet", depth=101, neighborhood="4c", init_cfg=None))
loss = dict(mining="weighted")
schedule = dict(lr=1e-3, warm_up=1000)
