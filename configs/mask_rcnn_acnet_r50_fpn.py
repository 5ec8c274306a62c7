# ACNet-50 in the paper's COCO setting: the 1x schedule, with frozen norms. The paper starts from
# an ACNet trained on ImageNet. This starts from the baseline's ResNet, with the new branches at 0.
_base_ = "./mask_rcnn_r50_fpn.py"

model = dict(backbone=dict(type="ACNetResNet", connection="dataset"))
