# Flattened, with the neighbourhood "8c".
_base_ = "./shift4c_flat35_cifar100.py"

model = dict(backbone=dict(neighborhood="8c"))
