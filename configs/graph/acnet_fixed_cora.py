# With γ fixed at 1.
_base_ = "./acnet_cora.py"

model = dict(backbone=dict(learned=()))
