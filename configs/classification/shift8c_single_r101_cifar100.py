# One shift per block, with the neighbourhood "8c".
_base_ = "./shift4c_single_r101_cifar100.py"

model = dict(backbone=dict(neighborhood="8c"))
