# The flattened multi-4C network, from random weights.
_base_ = "./trinet_shift4c_r101_cuhk03.py"

model = dict(backbone=dict(depth=35, flatten=True))
