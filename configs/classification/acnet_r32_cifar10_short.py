# ACNet-32, on the recipe that was chosen for ResNet-32.
_base_ = "./resnet32_cifar10_short.py"

model = dict(backbone=dict(type="ACNetResNet", connection="dataset"))
