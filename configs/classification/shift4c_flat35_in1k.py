# The flattened multi-4C network.
_base_ = "./shift4c_r101_in1k.py"

model = dict(backbone=dict(depth=35, flatten=True))
