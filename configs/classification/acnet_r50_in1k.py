# ACNet with three importance degrees per layer.
_base_ = "./resnet50_in1k.py"

model = dict(backbone=dict(type="ACNetResNet", connection="dataset"))
