# The shift paper gives neither widths nor a schedule for CIFAR-100. These are its ImageNet networks
# at a quarter of the width with a 3×3 stem, which keeps their compute ratios.
_base_ = "mmpretrain::resnet/resnet50_8xb16_cifar100.py"

custom_imports = dict(imports=["acshift_mm"])

model = dict(
    backbone=dict(type="PlainResNet", depth=101, base_channels=16, cifar_stem=True),
    head=dict(in_channels=512),
)
train_dataloader = dict(batch_size=128)
val_dataloader = dict(batch_size=128)
test_dataloader = val_dataloader
auto_scale_lr = dict(enable=True, base_batch_size=128)
# Where several GPUs would exceed the total, each takes its share of it.
recipe_batch = dict(per_gpu=128, total=128)
