# Degrees per output position, as in the authors' code.
_base_ = "./acnet_r50_in1k.py"

model = dict(backbone=dict(connection="position"))
