_base_ = "mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py"
custom_imports = dict(imports=["acshift_mm"])

w = 8
norm = dict(type="GN", num_groups=2)
model = dict(
    backbone=dict(
        type="ACNetResNet", base_channels=2, init_cfg=None, norm_eval=False, frozen_stages=-1
    ),
    neck=dict(in_channels=[8, 16, 32, 64], out_channels=w, norm_cfg=norm),
    rpn_head=dict(in_channels=w, feat_channels=w),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=w),
        bbox_head=dict(in_channels=w, fc_out_channels=16),
        mask_roi_extractor=dict(out_channels=w),
        mask_head=dict(in_channels=w, conv_out_channels=w, num_convs=1, norm_cfg=norm),
    ),
    train_cfg=dict(rpn_proposal=dict(max_per_img=30), rcnn=dict(sampler=dict(num=16))),
    test_cfg=dict(rpn=dict(max_per_img=30), rcnn=dict(max_per_img=10, score_thr=0.0)),
)
load = dict(type="LoadImageFromFile")
resize = dict(type="Resize", scale=(128, 128), keep_ratio=True)
pack = dict(type="PackDetInputs")
labels = dict(type="LoadAnnotations", with_bbox=True, with_mask=True)
train_dataloader = dict(num_workers=0, dataset=dict(pipeline=[load, labels, resize, pack]))
val_dataloader = dict(num_workers=0, dataset=dict(pipeline=[load, resize, pack]))
test_dataloader = val_dataloader
train_cfg = dict(max_epochs=20, val_interval=100)
optim_wrapper = dict(optimizer=dict(_delete_=True, type="AdamW", lr=6e-3))
param_scheduler = [dict(type="MultiStepLR", milestones=[15], gamma=0.5)]
default_hooks = dict(checkpoint=dict(max_keep_ckpts=1))
