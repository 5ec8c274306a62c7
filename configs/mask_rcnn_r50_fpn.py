# The baseline: mmdet's Mask R-CNN-FPN with ResNet-50, the 1x schedule and frozen norms.
#
# Two things are not the ACNet paper's. The starting weights are timm's "a1" ResNet-50, which give
# a better detector than torchvision's. The optimiser is the AdamW that mmdet pairs with them in
# configs/resnet_strikes_back.
_base_ = "mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py"

custom_imports = dict(imports=["acshift_mm"])

model = dict(
    backbone=dict(init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet50.a1_in1k"))
)

optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="AdamW", lr=2e-4, weight_decay=0.05),
    paramwise_cfg=dict(norm_decay_mult=0.0),
)
auto_scale_lr = dict(enable=True, base_batch_size=16)
