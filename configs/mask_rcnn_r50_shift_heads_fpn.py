# The baseline with shifts in place of the 3×3 convolutions of the FPN, the RPN and the mask head,
# trained from the start. This goes beyond the shift paper: see docs/detection.md.
_base_ = "./mask_rcnn_r50_fpn.py"

shifts = dict(type="ShiftConv2d", width=144)
model = dict(
    neck=dict(conv_cfg=shifts),
    roi_head=dict(mask_head=dict(conv_cfg=shifts)),
    # mmdet's RPN takes no conv_cfg. ShiftDetector builds a MaskRCNN, and then replaces that layer.
    type="ShiftDetector",
    base="MaskRCNN",
    widths=dict(rpn_head=72),
)
