# Without position encodings.
_base_ = "./acnet_cora.py"

model = dict(backbone=dict(spread=0.0))
