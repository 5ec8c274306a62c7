# Multi-4C Shift-101.
_base_ = "./resnet101_cifar100.py"

model = dict(backbone=dict(type="ShiftResNet", neighborhood="4c"))
