# The ACNet paper's other baseline. It does not say where its non-local blocks stand. These follow
# each 3×3 of the third stage, and start at zero.
_base_ = "./mask_rcnn_r50_fpn.py"

block = dict(type="NonLocal2d", sub_sample=True)
plugin = dict(cfg=block, stages=(False, False, True, False), position="after_conv2")
model = dict(backbone=dict(plugins=[plugin]))
