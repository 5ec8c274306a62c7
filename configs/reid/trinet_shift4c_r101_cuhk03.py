# Multi-4C Shift-101 has no published weights. From random ones, batch-hard mining tends to
# collapse, so this warms up and mines softly.
_base_ = "./trinet_r50_cuhk03.py"

model = dict(backbone=dict(type="ShiftResNet", depth=101, neighborhood="4c", init_cfg=None))
loss = dict(mining="weighted")
schedule = dict(lr=1e-3, warm_up=1000)
