# Without the global branch.
_base_ = "./acnet_cora.py"

model = dict(backbone=dict(branches=("local",)))
