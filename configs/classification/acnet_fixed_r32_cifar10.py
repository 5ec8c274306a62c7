# With every degree fixed at 1.
_base_ = "./acnet_r32_cifar10.py"

model = dict(backbone=dict(fixed_degrees=True))
