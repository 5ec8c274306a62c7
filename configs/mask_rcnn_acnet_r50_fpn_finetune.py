# The detector for your own data. `train` chooses each "auto" from the training labels and prints
# why. A value that you give in its place stays. docs/finetuning.md has the rules.
_base_ = "./mask_rcnn_acnet_r50_fpn.py"

# Set False for images without a top and a bottom, such as aerial and microscope ones.
upright = True

width = 128
norm = dict(type="GN", num_groups=16)
model = dict(
    neck=dict(out_channels=width, norm_cfg=norm),
    rpn_head=dict(
        in_channels=width, feat_channels=width, anchor_generator=dict(scales="auto", ratios="auto")
    ),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=width, roi_layer=dict(sampling_ratio=2)),
        bbox_head=dict(
            type="VotingBBoxHead",
            in_channels=width,
            fc_out_channels=512,
            reg_class_agnostic=True,
            reg_decoded_bbox=True,
            loss_bbox=dict(type="GIoULoss", loss_weight=10.0),
        ),
        mask_roi_extractor=dict(out_channels=width, roi_layer=dict(sampling_ratio=2)),
        mask_head=dict(in_channels=width, conv_out_channels=width, norm_cfg=norm),
    ),
    train_cfg=dict(
        rpn_proposal=dict(nms_pre="auto", max_per_img="auto", nms=dict(iou_threshold=0.8)),
        rcnn=dict(assigner=dict(match_low_quality=False), sampler=dict(num="auto")),
    ),
    test_cfg=dict(
        rpn=dict(nms_pre="auto", max_per_img="auto"),
        rcnn=dict(score_thr=0.02, max_per_img="auto", nms=dict(iou_threshold="auto")),
    ),
)

train_pipeline = [
    dict(type="LoadImageFromFile"),
    # Polygons keep thin parts that a resized bitmap would lose.
    dict(type="LoadAnnotations", with_bbox=True, with_mask=True, poly2mask=False),
    dict(type="RandomResize", scale="auto", ratio_range=(0.75, 1.3), keep_ratio=True),
    dict(type="ObjectCrop", crop_size="auto"),
    dict(type="FilterAnnotations", min_gt_bbox_wh=(2, 2)),
    dict(type="RandomFlip", prob=0.5),
    dict(type="RandomFlip", prob="auto", direction="vertical"),
    dict(type="PackDetInputs"),
]
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale="auto", keep_ratio=True),
    dict(type="PackDetInputs"),
]
train_dataloader = dict(batch_size="auto", dataset=dict(pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(pipeline=test_pipeline))
test_dataloader = val_dataloader

train_cfg = dict(max_epochs="auto", val_interval="auto")
# Muon trains the new neck and heads, and AdamW the backbone at 4% of the rate.
optim_wrapper = dict(
    type="auto",
    optimizer=dict(type="MuonAdamW", lr="auto"),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.04, muon=False))),
    clip_grad=dict(max_norm=10),
)
auto_scale_lr = dict(enable=False, base_batch_size=2)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=50),
    dict(type="CosineAnnealingLR", by_epoch=False),
]
default_hooks = dict(checkpoint=dict(interval="auto", max_keep_ckpts=1))
