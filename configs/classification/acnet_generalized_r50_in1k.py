# Generalized ACNet, with 1×1 weights only.
_base_ = "./acnet_r50_in1k.py"

model = dict(backbone=dict(connection="generalized"))
