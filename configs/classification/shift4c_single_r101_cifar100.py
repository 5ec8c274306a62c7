# One 4C shift per block.
_base_ = "./resnet101_cifar100.py"

model = dict(backbone=dict(type="ShiftResNet", neighborhood="4c", multi_shift=False))
