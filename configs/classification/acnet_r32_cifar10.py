# ACNet-ResNet-32: both convolutions of each block are adaptive.
_base_ = "./resnet32_cifar10.py"

model = dict(backbone=dict(type="ACNetResNet", connection="dataset"))
