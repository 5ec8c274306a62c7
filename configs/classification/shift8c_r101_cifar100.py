# Multi-shift, with the neighbourhood "8c".
_base_ = "./shift4c_r101_cifar100.py"

model = dict(backbone=dict(neighborhood="8c"))
