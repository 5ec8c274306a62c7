# The paper starts from an ACNet trained on ImageNet. This starts from the baseline's ResNet.
_base_ = "./trinet_r50_cuhk03.py"

model = dict(backbone=dict(type="ACNetResNet", connection="dataset"))
