# Multi-4C Shift-101. Multi-shift networks take more weight decay.
_base_ = "./resnet101_in1k.py"

model = dict(backbone=dict(type="ShiftResNet", neighborhood="4c"))
optim_wrapper = dict(optimizer=dict(weight_decay=1e-4))
