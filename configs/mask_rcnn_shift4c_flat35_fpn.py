# The flattened multi-4C network: ResNet-101's compute in 35 wide layers.
_base_ = "./mask_rcnn_shift4c_r101_fpn.py"

model = dict(backbone=dict(depth=35, flatten=True))
