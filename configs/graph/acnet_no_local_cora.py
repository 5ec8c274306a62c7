# With each node's own features in place of its neighbours'.
_base_ = "./acnet_cora.py"

model = dict(backbone=dict(branches=("self", "global")))
