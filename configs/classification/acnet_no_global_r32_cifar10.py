# Without the global branch.
_base_ = "./acnet_r32_cifar10.py"

model = dict(backbone=dict(branches=("self", "local")))
