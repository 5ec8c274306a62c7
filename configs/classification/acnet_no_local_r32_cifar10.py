# Without the 3×3.
_base_ = "./acnet_r32_cifar10.py"

model = dict(backbone=dict(branches=("self", "global")))
