# A ResNet with ACNet's number of parameters.
_base_ = "./resnet50_in1k.py"

model = dict(backbone=dict(type="PlainResNet", depth=60))
